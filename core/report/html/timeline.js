/* global byId, data, graph, append, spell, clockTime, searchTest, showStatus, freshPen */
/* global showTip, themeColour, view, step, startPage */
const [LEFT, RIGHT, TOP, BOTTOM, HEIGHT] = [64, 24, 10, 24, 320];
const COLOURS = ["#2f81f7", "#e8590c"];
const NS = "nanoseconds";
const pauses = data.rows.map(([start, length, other, text, process]) =>
  ({ start, length, other, text: process ? `${process}: ${text}` : text }));
const whole = [0, Math.max(data.elapsed_ns, 1)];
let [from, to] = whole;
let columns = []; // for each pixel column, the longest pause that begins in it
let dragStart = null;

const plotWidth = () => graph.clientWidth - LEFT - RIGHT;
const xOf = (time) => LEFT + (Math.max(time - from, 0) / (to - from)) * plotWidth();
const timeAt = (x) => from + Math.min(Math.max((x - LEFT) / plotWidth(), 0), 1) * (to - from);

// A round step that cuts the range into at most so many parts.
function tickStep(range, parts) {
  const power = 10 ** Math.floor(Math.log10(range / parts));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => range / step <= parts);
}

function drawAxes(pen, ceiling, yOf) {
  const lengthStep = tickStep(ceiling, 6);
  pen.textAlign = "right";
  for (let length = 0; length <= ceiling; length += lengthStep) {
    pen.fillStyle = themeColour("line");
    pen.fillRect(LEFT, Math.round(yOf(length)), plotWidth(), 1);
    pen.fillStyle = themeColour("quiet");
    pen.fillText(spell(length, NS), LEFT - 6, yOf(length));
  }
  const timeStep = tickStep(to - from, Math.max(plotWidth() / 110, 1));
  const decimals = Math.max(0, 9 - Math.floor(Math.log10(timeStep)));
  pen.textAlign = "center";
  for (let time = Math.ceil(from / timeStep) * timeStep; time <= to; time += timeStep) {
    pen.fillRect(Math.round(xOf(time)), yOf(0), 1, 5);
    pen.fillText(`${(time / 1e9).toFixed(decimals)} s`, xOf(time), yOf(0) + 15);
  }
}

function fillTable(id, rows) {
  byId(id).replaceChildren();
  return rows.map((cells) => {
    const row = append(byId(id), "tr");
    return cells.map((text) => append(row, "td", text));
  });
}

function draw() {
  const test = searchTest();
  const chosen = test ? pauses.filter((pause) => test(pause.text)) : pauses;
  const range = view.range.split("-").map(Number);
  [from, to] = range[1] > range[0] ? range : whole;
  const visible = chosen.filter((pause) => pause.start <= to && pause.start + pause.length >= from);
  const longest = [...visible].sort((a, b) => b.length - a.length);
  const ceiling = Math.max(longest[0]?.length ?? 0, 1000) * 1.05;
  const yOf = (length) => HEIGHT - BOTTOM - (length / ceiling) * (HEIGHT - TOP - BOTTOM);
  const pen = freshPen(HEIGHT);
  const [width, perNs] = [plotWidth(), plotWidth() / (to - from)];

  drawAxes(pen, ceiling, yOf);
  columns = [];
  for (const pause of longest) {
    const x = LEFT + Math.floor(Math.max(pause.start - from, 0) * perNs);
    if (columns[x]) continue;
    columns[x] = pause;
    const right = Math.min(LEFT + (pause.start + pause.length - from) * perNs, LEFT + width);
    const top = Math.min(yOf(pause.length), yOf(0) - 1);
    pen.fillStyle = COLOURS[pause.other];
    pen.fillRect(x, top, Math.max(right - x, 2), yOf(0) - top);
  }
  fillTable("longest", longest.slice(0, 10).map((pause) =>
    [clockTime(pause.start).slice(11), spell(pause.length, NS), pause.text]));
  showStatus(`${spell(visible.length, "count")} row${visible.length === 1 ? "" : "s"} in view`);
}

function fillHistogram() {
  const kinds = [data.pauses.histogram, data.other_pauses.histogram];
  const bins = kinds.flat();
  const last = Math.max(...bins.map((bin) => bin.to_ns));
  const ranges = [];
  for (let low = Math.min(...bins.map((bin) => bin.from_ns)); low < last; low = low * 2 || 2) {
    const counts = kinds.map((kind) => kind.find((bin) => bin.from_ns === low)?.count ?? 0);
    ranges.push({ low, counts, sum: counts[0] + counts[1] });
  }
  const tallest = Math.max(...ranges.map((range) => range.sum));
  const cells = fillTable("histogram", ranges.map(({ low, sum }) =>
    [`${spell(low, NS)} – ${spell(low * 2 || 2, NS)}`, spell(sum, "count"), ""]));
  ranges.forEach(({ counts }, row) => counts.forEach((count, kind) => {
    const bar = append(cells[row][2], "span", "", `key ${kind ? "other" : "gc"}`);
    Object.assign(bar.style, { margin: 0, width: `${Math.ceil((140 * count) / tallest)}px` });
  }));
}

function pauseNear(x) {
  const near = [0, -1, 1, -2, 2, -3, 3].map((offset) => columns[x + offset]).filter(Boolean);
  const under = columns.filter((pause) =>
    pause.start <= timeAt(x) && timeAt(x) <= pause.start + pause.length);
  return [...near, ...under].sort((a, b) => b.length - a.length)[0];
}

function zoom(start, end) {
  const length = Math.round(Math.min(Math.max(end - start, 1000), whole[1]));
  const first = Math.round(Math.min(Math.max(start, 0), whole[1] - length));
  step({ range: length === whole[1] ? "" : `${first}-${first + length}` });
}

const describe = (pause) =>
  (pause ? `${pause.text}\n${spell(pause.length, NS)} at ${clockTime(pause.start)} UTC` : "");
const pointerX = (event) => Math.round(event.clientX - graph.getBoundingClientRect().left);

function endDrag() {
  dragStart = null;
  graph.style.background = "";
}

graph.addEventListener("pointerdown", (event) => {
  graph.setPointerCapture(event.pointerId);
  dragStart = pointerX(event);
});
graph.addEventListener("pointermove", (event) => {
  const x = pointerX(event);
  showTip(event, describe(dragStart === null && pauseNear(x)));
  if (dragStart === null) return;
  const shade = "#2f81f744";
  const [low, high] = [Math.min(x, dragStart), Math.max(x, dragStart)];
  graph.style.background =
    `linear-gradient(90deg, #0000 ${low}px, ${shade} ${low}px ${high}px, #0000 ${high}px)`;
});
graph.addEventListener("pointercancel", endDrag);
graph.addEventListener("pointerup", (event) => {
  const ends = [dragStart ?? pointerX(event), pointerX(event)].sort((a, b) => a - b);
  endDrag();
  if (ends[1] - ends[0] >= 4) zoom(...ends.map(timeAt));
  else byId("detail").textContent = describe(pauseNear(ends[0])).replace("\n", "; ");
});
graph.addEventListener("keydown", (event) => {
  // How far each end moves, in quarters of the view.
  const moves = { ArrowLeft: [-1, -1], ArrowRight: [1, 1], "+": [1, -1], "=": [1, -1], "-": [-2, 2] };
  const [move, quarter] = [moves[event.key], (to - from) / 4];
  if (!move || event.ctrlKey || event.altKey || event.metaKey) return;
  event.preventDefault();
  zoom(from + move[0] * quarter, to + move[1] * quarter);
});
fillHistogram();
startPage({ draw, steps: ["range"], settings: [] });
