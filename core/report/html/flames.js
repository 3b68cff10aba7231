/* global byId, data, graph, append, spell, percent, searchTest, showStatus, freshPen, showTip */
/* global themeColour, view, change, step, startPage */
const ROW = 18;
const NARROWEST = 0.25;
const TABLE_ROWS = 200;
const LABELS = { alloc_objects: "allocations", alloc_space: "bytes",
  inuse_objects: "live objects", inuse_space: "live bytes" };

// Every stack of allocations ends in the allocator. Left in, that would hide the function that asked.
const plumbing = data.plumbing && new RegExp(`^(${data.plumbing})$`);
const isPlumbing = data.names.map((name) => plumbing?.test(name));

function withoutPlumbing(path) {
  let length = path.length;
  while (length > 2 && isPlumbing[path[length - 1]]) length--;
  return length < path.length ? path.slice(0, length) : path;
}

// A path holds the numbers of its names: the root's, and then the frames' from the outermost.
function readStacks(numbers) {
  const stacks = [];
  for (let at = 0, path = []; at < numbers.length; at += 4) {
    const [shared, added] = numbers.slice(at, at += 2);
    path = [...path.slice(0, shared), ...numbers.slice(at, at += added)];
    stacks.push({ path: withoutPlumbing(path), values: numbers.slice(at, at + 2), errors: numbers.slice(at + 2, at + 4) });
  }
  return stacks;
}

const stacks = readStacks(data.stacks);
const label = (index) => LABELS[data.types[index]] ?? data.types[index];
const shown = () => (["0", "1"].includes(view.value) ? Number(view.value) : data.shown);
const nameOf = (node) => data.names[node.name] ?? "all";
let root = null;
let zoomed = null;
let cursor = null; // the node that the keyboard or a finger is on
let matching = null; // for each name, whether the search finds it
let rows = []; // for each level, the boxes that were drawn

// A node is the stacks that agree so far. The errors of stacks are independent, so their squares add.
function makeNode(name, parent, members) {
  const node = { name, parent, members, level: parent ? parent.level + 1 : 0, values: [0, 0],
    squaredErrors: [0, 0], self: [0, 0] };
  for (const { stack, start, direction } of members) {
    const isInnermost = parent && start + parent.level * direction === stack.path.length - 1;
    for (const index of [0, 1]) {
      node.values[index] += stack.values[index];
      node.squaredErrors[index] += stack.errors[index] ** 2;
      if (isInnermost) node.self[index] += stack.values[index];
    }
  }
  return node;
}

// They are made only for the boxes that are drawn, which bounds the work by the screen.
function childrenOf(node) {
  if (node.children) return node.children;
  const groups = new Map();
  for (const member of node.members) {
    const name = member.stack.path[member.start + node.level * member.direction];
    if (name !== undefined) (groups.get(name) ?? groups.set(name, []).get(name)).push(member);
  }
  node.children = [...groups].map(([name, members]) => makeNode(name, node, members));
  return node.children;
}

// With a function chosen, each stack starts there, so all of its calls are one box.
function makeRoot() {
  const direction = view.inverted ? -1 : 1;
  const startOf = ({ path }) => (!view.function ? (view.inverted ? path.length - 1 : 0)
    : path[view.inverted ? "lastIndexOf" : "indexOf"](Number(view.function)));
  const members = stacks.map((stack) => ({ stack, start: startOf(stack), direction }));
  return makeNode(-1, null, members.filter(({ start }) => start >= 0));
}

const pathOf = (node) => (node.parent ? [...pathOf(node.parent), node.name] : []);
const zoom = (node) => step({ zoom: pathOf(node).join(".") });

// A recursive function counts once in each stack.
function sumFunctions() {
  const sums = data.names.map((name, id) => ({ id, name, self: [0, 0], total: [0, 0] }));
  for (const stack of stacks) {
    stack.path.forEach((id, level) => {
      if (!level || sums[id].last === stack) return;
      sums[id].last = stack;
      for (const index of [0, 1]) sums[id].total[index] += stack.values[index];
    });
    for (const index of [0, 1]) sums[stack.path.at(-1)].self[index] += stack.values[index];
  }
  return sums.filter((sum) => sum.last);
}

const functions = sumFunctions();
const whole = [0, 1].map((index) => stacks.reduce((sum, stack) => sum + stack.values[index], 0));

function fillTable() {
  const [index, sort] = [shown(), ["total", "name"].includes(view.sort) ? view.sort : "self"];
  const listed = functions.filter(({ id }) => !matching || matching[id]).sort((a, b) =>
    (sort === "name" ? a.name.localeCompare(b.name) : b[sort][index] - a[sort][index]));
  const focused = document.activeElement.dataset?.function;
  const cell = (value) => `${spell(value, data.units[index])} (${percent(value, whole[index])})`;

  byId("functions").replaceChildren();
  for (const { id, name, self, total } of listed.slice(0, TABLE_ROWS)) {
    const row = append(byId("functions"), "tr");
    const isChosen = view.function === String(id);
    const isNarrow = graph.clientWidth < 600;
    for (const sums of [self, total]) {
      append(row, "td", isNarrow ? percent(sums[index], whole[index]) : cell(sums[index]));
    }
    const button = append(append(row, "td"), "button", name);
    button.dataset.function = id;
    if (focused === String(id)) button.focus();
    row.setAttribute("aria-selected", isChosen);
    row.addEventListener("click", () => step({ function: isChosen ? "" : String(id), zoom: "" }));
  }
  if (listed.length > TABLE_ROWS) {
    append(append(byId("functions"), "tr"), "td",
      `${listed.length - TABLE_ROWS} more; search to find one`, "quiet").colSpan = 3;
  }
  for (const key of ["self", "total", "name"]) {
    byId(key).parentElement.setAttribute("aria-sort",
      key !== sort ? "none" : key === "name" ? "ascending" : "descending");
  }
}

function colour(node) {
  const name = nameOf(node);
  if (matching?.[node.name]) return "#d98cff";
  if (!node.parent || name === "-" || /^\[[a-z].*\]$/.test(name)) return "#d0d7de";
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = (Math.imul(hash, 31) + name.charCodeAt(i)) >>> 0;
  hash = Math.imul(hash, 2654435761) >>> 8;
  return `hsl(${8 + (hash % 42)} ${matching ? 35 : 90}% ${64 + ((hash >> 8) % 12)}%)`;
}

// Boxes too narrow to see are merged, and all below them is left out.
function layOut(width) {
  const index = shown();
  const scale = width / zoomed.values[index];
  rows = [];
  for (let node = zoomed.parent; node; node = node.parent) {
    rows.unshift([{ node, x: 0, width, above: true }]);
  }
  const place = (node, x, size) => {
    const children = [...childrenOf(node)];
    let sliver = null;
    (rows[node.level] ??= []).push({ node, x, width: size });
    if (view.inverted || view.function) children.sort((a, b) => b.values[index] - a.values[index]);
    for (const child of children) {
      const childSize = child.values[index] * scale;
      if (childSize >= NARROWEST) {
        place(child, x, childSize);
        sliver = null;
      } else if (sliver) {
        sliver.width += childSize;
        sliver.merged++;
      } else if (childSize > 0) {
        (rows[child.level] ??= []).push((sliver = { node, x, width: childSize, merged: 1 }));
      }
      x += childSize;
    }
  };
  place(zoomed, 0, width);
}

// The value of the stacks that have a match in the zoomed box or below it.
function matchedValue() {
  let sum = 0;
  for (const { stack, start, direction } of zoomed.members) {
    let at = start + Math.max(zoomed.level - 1, 0) * direction;
    while (stack.path[at] !== undefined && !matching[stack.path[at]]) at += direction;
    if (stack.path[at] !== undefined) sum += stack.values[shown()];
  }
  return sum;
}

function paint() {
  const pen = freshPen(rows.length * ROW);
  const letter = pen.measureText("m").width;
  rows.forEach((boxes, level) => {
    for (const box of boxes) {
      pen.globalAlpha = box.above ? 0.65 : 1;
      pen.fillStyle = box.merged ? "#e3d5c8" : colour(box.node);
      pen.fillRect(box.x, level * ROW, box.width - (box.width > 3 ? 1 : 0), ROW - 1);
      if (box.node === cursor && !box.merged) {
        Object.assign(pen, { strokeStyle: themeColour("ink"), lineWidth: 2 });
        pen.strokeRect(box.x + 1, level * ROW + 1, box.width - 2, ROW - 3);
      }
      const room = Math.floor((box.width - 6) / letter);
      if (room < 3) continue;
      const name = box.merged ? `(${box.merged} narrow frames)` : nameOf(box.node);
      pen.fillStyle = "#000";
      pen.fillText(name.length > room ? `${name.slice(0, room - 1)}…` : name, box.x + 3,
        (level + 0.5) * ROW, box.width - 6);
    }
  });
}

function draw() {
  const test = searchTest();
  const key = `${view.inverted} ${view.function}`;
  const [index, unit] = [shown(), data.units[shown()]];
  matching = test && data.names.map(test);
  if (root?.key !== key) [root, cursor] = [Object.assign(makeRoot(), { key }), null];
  zoomed = view.zoom.split(".").reduce((node, name) =>
    childrenOf(node).find((child) => String(child.name) === name) ?? node, root);
  layOut(graph.clientWidth);
  paint();
  fillTable();

  const [found, inView] = [matching && matchedValue(), zoomed.values[index]];
  showStatus(!stacks.length ? "Nothing was recorded."
    : matching ? `Matched: ${spell(found, unit)} (${percent(found, inView)} of the view)`
      : `${inView === whole[index] ? "Total" : "In view"}: ${spell(inView, unit)}`);
  byId("hint").textContent = `${view.inverted ? "Callers are below" : "Callers are on top"}. ` +
    "Choose a function above, or a box below. Arrow keys and Enter zoom, Esc goes back, / searches.";
  byId("detail").textContent = cursor ? describe({ node: cursor }).replaceAll("\n", "; ") : "";
  byId("inverted").setAttribute("aria-pressed", Boolean(view.inverted));
  for (const each of [0, 1]) byId(`value${each}`).setAttribute("aria-pressed", each === index);
}

function boxAt(event) {
  const boxes = rows[Math.floor(event.offsetY / ROW)] ?? [];
  return boxes.find((box) => event.offsetX >= box.x && event.offsetX < box.x + box.width);
}

function describe({ node, merged }) {
  if (merged) return `${merged} frames too narrow to draw; zoom in or search`;
  const lines = node.values.map((value, index) => {
    const error = Math.ceil((100 * Math.sqrt(node.squaredErrors[index])) / Math.max(value, 1));
    return `${label(index)}: ${spell(value, data.units[index])}${error ? ` +-${error}%` : ""} ` +
      `(${percent(value, whole[index])}), self ${spell(node.self[index], data.units[index])}`;
  });
  return [nameOf(node), ...lines].join("\n");
}

function moveCursor(key) {
  const nodesAt = (level) => (rows[level] ?? []).filter((box) => !box.merged).map((box) => box.node);
  const from = cursor && nodesAt(cursor.level).includes(cursor) ? cursor : zoomed;
  const beside = nodesAt(from.level);
  const below = nodesAt(from.level + 1).filter((node) => node.parent === from);
  cursor = {
    ArrowUp: from.parent,
    ArrowDown: below.sort((a, b) => b.values[shown()] - a.values[shown()])[0],
    ArrowLeft: beside[beside.indexOf(from) - 1],
    ArrowRight: beside[beside.indexOf(from) + 1],
  }[key] ?? from;
  draw();
  const y = graph.getBoundingClientRect().top + cursor.level * ROW;
  scrollBy(0, Math.min(y, 0) + Math.max(y + 4 * ROW - innerHeight, 0));
}

for (const index of [0, 1]) {
  byId(`value${index}`).textContent = label(index);
  byId(`value${index}`).addEventListener("click", () => change({ value: String(index) }));
}
for (const sort of ["self", "total", "name"]) byId(sort).addEventListener("click", () => change({ sort }));
byId("inverted").addEventListener("click", () => step({ inverted: view.inverted ? "" : "1", zoom: "" }));
graph.addEventListener("pointermove", (event) => {
  const box = boxAt(event);
  graph.style.cursor = box ? "pointer" : "";
  showTip(event, box ? describe(box) : "");
});
graph.addEventListener("click", (event) => {
  cursor = boxAt(event)?.node ?? cursor;
  if (cursor) zoom(cursor);
  draw();
});
graph.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && cursor) zoom(cursor);
  if (!event.key.startsWith("Arrow") || event.altKey) return;
  event.preventDefault();
  moveCursor(event.key);
});
startPage({ draw, steps: ["zoom", "function", "inverted"], settings: ["value", "sort"] });
