"use strict";
/* exported append, spell, percent, clockTime, searchTest, freshPen, showTip, startPage */
// Names come from the traced program. They reach the page only as textContent or canvas text.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const graph = byId("graph");

function append(parent, tag, text = "", className = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  child.className = className;
  return child;
}

function spell(value, unit) {
  if (unit === "count") return value.toLocaleString("en-US");
  const [step, names] = unit === "bytes"
    ? [1024, ["B", "KiB", "MiB", "GiB", "TiB"]]
    : [1000, ["ns", "µs", "ms", "s"]];
  let index = 0;
  for (; value >= step && index < names.length - 1; index++) value /= step;
  return `${value >= 100 ? Math.round(value) : Number(value.toPrecision(3))} ${names[index]}`;
}

function percent(part, whole) {
  return `${(whole ? (100 * part) / whole : 0).toFixed(2)}%`;
}

function clockTime(sinceStartNs) {
  return new Date((data.wall_ns + sinceStartNs) / 1e6).toISOString().replace("T", " ").slice(0, -1);
}

// Tells whether a name fits the search box, or is null while the box is empty.
function searchTest() {
  const text = byId("search").value;
  if (!text) return null;
  try {
    const pattern = new RegExp(text, "i");
    return (name) => name.includes(text) || pattern.test(name);
  } catch {
    return (name) => name.includes(text);
  }
}

// Clears the canvas, and returns a pen that draws in CSS pixels.
function freshPen(height) {
  const tallestCanvas = 32000;
  const scale = Math.min(devicePixelRatio, tallestCanvas / height);
  graph.style.height = `${height}px`;
  graph.width = graph.clientWidth * scale;
  graph.height = height * scale;
  const pen = graph.getContext("2d");
  pen.scale(scale, scale);
  pen.font = "12px ui-monospace, monospace";
  pen.textBaseline = "middle";
  return pen;
}

function showTip(event, text) {
  const tip = byId("tip");
  tip.hidden = !text;
  tip.textContent = text;
  tip.style.left = "0";
  const room = document.documentElement.clientWidth - tip.offsetWidth - 4;
  const below = event.clientY + 18 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, room))}px`;
  tip.style.top = `${event.clientY + (below ? 18 : -8 - tip.offsetHeight)}px`;
}

function startPage({ draw, search, reset }) {
  document.title = byId("title").textContent = data.title;
  byId("when").textContent =
    `${spell(data.elapsed_ns, "nanoseconds")} from ${clockTime(0)} UTC, traced by oldtrace`;
  for (const note of data.notes) {
    append(byId("notes"), "p", note, note.startsWith("warning") ? "warning" : "");
  }
  byId("search").addEventListener("input", search);
  byId("reset").addEventListener("click", reset);
  graph.addEventListener("mouseleave", (event) => showTip(event, ""));
  addEventListener("resize", draw);
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") reset();
    if (event.key === "/" && event.target !== byId("search")) {
      event.preventDefault();
      byId("search").focus();
    }
  });
  search();
}
