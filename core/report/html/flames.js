/* global byId, data, graph, spell, percent, searchTest, freshPen, showTip, startPage */
const ROW = 18;
const NARROWEST = 0.25;
const LABELS = { alloc_objects: "allocations", alloc_space: "bytes",
  inuse_objects: "live objects", inuse_space: "live bytes" };

// Nodes are numbered in pre-order, so the descendants of node n are n + 1 up to end[n].
function buildTree(stacks) {
  let count = 1;
  for (let at = 0; at < stacks.length; at += stacks[at + 1] + 6) count += stacks[at + 1];
  const name = new Int32Array(count).fill(-1, 0, 1);
  const parent = new Int32Array(count);
  const end = new Int32Array(count).map((_, node) => node + 1);
  const totals = [new Float64Array(count), new Float64Array(count)];
  // The errors of separate stacks are independent, so it is their squares that add up.
  const squaredErrors = [new Float64Array(count), new Float64Array(count)];
  const path = [0];

  for (let at = 0, node = 1; at < stacks.length; ) {
    let level = stacks[at++];
    for (let added = stacks[at++]; added > 0; added--, node++) {
      name[node] = stacks[at++];
      parent[node] = path[level];
      path[++level] = node;
    }
    for (const values of totals) values[path[level]] += stacks[at++];
    for (const squares of squaredErrors) squares[path[level]] += stacks[at++] ** 2;
  }
  const summed = [...totals, ...squaredErrors];
  for (let node = count - 1; node > 0; node--) {
    const above = parent[node];
    for (const sums of summed) sums[above] += sums[node];
    end[above] = Math.max(end[above], end[node]);
  }
  return { count, name, parent, end, totals, squaredErrors };
}

const tree = buildTree(data.stacks);
const label = (index) => LABELS[data.types[index]] ?? data.types[index];
const nameOf = (node) => (node ? data.names[tree.name[node]] : "all");
let shown = data.shown;
let zoomed = 0;
let matching = null; // for each name, whether the search finds it
let rows = []; // for each level, the boxes that were drawn

function colour(node) {
  const name = nameOf(node);
  if (matching?.[tree.name[node]]) return "#d98cff";
  if (!node || name === "-" || name === "[truncated]") return "#d0d7de";
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = (Math.imul(hash, 31) + name.charCodeAt(i)) >>> 0;
  hash = Math.imul(hash, 2654435761) >>> 8;
  return `hsl(${8 + (hash % 42)} ${matching ? 35 : 90}% ${64 + ((hash >> 8) % 12)}%)`;
}

// Boxes too narrow to see are left out with all below them, which bounds the work by the screen.
function layOut(width) {
  const values = tree.totals[shown];
  const scale = width / values[zoomed];
  rows = [];
  for (let node = zoomed; node; ) {
    node = tree.parent[node];
    rows.unshift([{ node, x: 0, width, above: true }]);
  }
  const place = (node, x, size, level) => {
    (rows[level] ??= []).push({ node, x, width: size });
    let sliver = null;
    for (let child = node + 1; child < tree.end[node]; child = tree.end[child]) {
      const childSize = values[child] * scale;
      if (childSize >= NARROWEST) {
        place(child, x, childSize, level + 1);
        sliver = null;
      } else if (sliver) {
        sliver.width += childSize;
        sliver.merged++;
      } else if (childSize > 0) {
        (rows[level + 1] ??= []).push((sliver = { node, x, width: childSize, merged: 1 }));
      }
      x += childSize;
    }
  };
  place(zoomed, 0, width, rows.length);
}

function matchedValue() {
  let sum = 0;
  for (let node = 1; node < tree.count; ) {
    const found = matching[tree.name[node]];
    if (found) sum += tree.totals[shown][node];
    node = found ? tree.end[node] : node + 1;
  }
  return sum;
}

function draw() {
  layOut(graph.clientWidth);
  const pen = freshPen(rows.length * ROW);
  const letter = pen.measureText("m").width;
  rows.forEach((boxes, level) => {
    for (const box of boxes) {
      pen.globalAlpha = box.above ? 0.5 : 1;
      pen.fillStyle = box.merged ? "#e3d5c8" : colour(box.node);
      pen.fillRect(box.x, level * ROW, box.width - (box.width > 3 ? 1 : 0), ROW - 1);
      const room = Math.floor((box.width - 6) / letter);
      if (room < 3) continue;
      const name = box.merged ? `(${box.merged} narrow frames)` : nameOf(box.node);
      pen.fillStyle = "#000";
      pen.fillText(name.length > room ? `${name.slice(0, room - 1)}…` : name, box.x + 3,
        (level + 0.5) * ROW, box.width - 6);
    }
  });

  const total = tree.totals[shown][0];
  const found = matching ? matchedValue() : 0;
  byId("status").textContent = tree.count === 1 ? "Nothing was recorded."
    : matching ? `Matched: ${spell(found, data.units[shown])} (${percent(found, total)})`
      : `Total: ${spell(total, data.units[shown])}`;
  byId("reset").disabled = !zoomed;
  for (const index of [0, 1]) byId(`value${index}`).setAttribute("aria-pressed", index === shown);
}

function boxAt(event) {
  const boxes = rows[Math.floor(event.offsetY / ROW)] ?? [];
  return boxes.find((box) => event.offsetX >= box.x && event.offsetX < box.x + box.width);
}

function spellError(node, index) {
  const error = Math.sqrt(tree.squaredErrors[index][node]);
  return error ? ` +-${Math.ceil((100 * error) / Math.max(tree.totals[index][node], 1))}%` : "";
}

function describe(box) {
  if (box.merged) return `${box.merged} frames too narrow to draw; zoom in or search`;
  const lines = tree.totals.map((values, index) =>
    `${label(index)}: ${spell(values[box.node], data.units[index])}` +
    `${spellError(box.node, index)} (${percent(values[box.node], values[0])})`);
  return [nameOf(box.node), ...lines].join("\n");
}

function zoom(node) {
  zoomed = node;
  draw();
}

function search() {
  const test = searchTest();
  matching = test && data.names.map(test);
  draw();
}

for (const index of [0, 1]) {
  byId(`value${index}`).textContent = label(index);
  byId(`value${index}`).addEventListener("click", () => {
    shown = index;
    draw();
  });
}
graph.addEventListener("mousemove", (event) => {
  const box = boxAt(event);
  graph.style.cursor = box ? "pointer" : "";
  showTip(event, box ? describe(box) : "");
});
graph.addEventListener("click", (event) => {
  const box = boxAt(event);
  if (box) zoom(box.node);
});
startPage({ draw, search, reset: () => zoom(0) });
