"use strict";
/* exported append, spell, percent, clockTime, searchTest, showStatus, freshPen, showTip */
/* exported themeColour, view, change, step, startPage */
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

// The view is all that the user has chosen, as texts. The address holds it.
const view = {};
// What the view's steps have replaced, the latest last. A search is no step.
const earlier = [];
let page = null;
let badPattern = null;

function change(choices) {
  Object.assign(view, choices);
  const chosen = Object.entries(view).filter(([, text]) => text);
  history.replaceState(null, "", `#${new URLSearchParams(chosen)}`);
  if (byId("search").value !== view.search) byId("search").value = view.search;
  byId("regex").checked = Boolean(view.regex);
  byId("back").disabled = byId("reset").disabled = !page.steps.some((key) => view[key]);
  byId("back").disabled &&= !earlier.length;
  page.draw();
}

function step(choices) {
  if (Object.keys(choices).every((key) => choices[key] === view[key])) return;
  earlier.push(Object.fromEntries(Object.keys(choices).map((key) => [key, view[key]])));
  change(choices);
}

const wholeView = () => Object.fromEntries(page.steps.map((key) => [key, ""]));
const goBack = () => change(earlier.pop() ?? wholeView());

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const keys = ["search", "regex", ...page.steps, ...page.settings];
  change(Object.fromEntries(keys.map((key) => [key, given.get(key) ?? ""])));
}

// Tells whether a name fits the search. It is null while that is empty, or a bad pattern.
function searchTest() {
  const text = view.search.toLowerCase();
  badPattern = null;
  if (!text) return null;
  if (!view.regex) return (name) => name.toLowerCase().includes(text);
  try {
    const pattern = new RegExp(view.search, "i");
    return (name) => pattern.test(name);
  } catch (error) {
    badPattern = error.message;
    return null;
  }
}

function showStatus(text) {
  byId("status").textContent = badPattern ?? text;
  byId("status").className = badPattern ? "warning" : "";
}

const themeColour = (name) => getComputedStyle(graph).getPropertyValue(`--${name}`);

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

function showFacts() {
  const facts = {
    Program: data.program && `${data.program}: ${data.command_line}`,
    Host: data.host,
    Time: `${spell(data.elapsed_ns, "nanoseconds")} from ${clockTime(0).slice(0, -4)} UTC`,
    Command: data.own_command,
    Numbers: data.quality,
  };
  for (const [name, text] of Object.entries(facts).filter(([, known]) => known)) {
    const row = append(byId("facts"), "tr");
    append(row, "th", name);
    append(row, "td", text, /^Numbers.*(incomplete|early)/.test(name + text) ? "warning" : "");
  }
  for (const note of data.notes) {
    append(byId("notes"), "p", note, note.startsWith("warning") ? "warning" : "");
  }
}

// steps and settings name the parts of the view that Esc takes back, and those that it leaves.
function startPage(parts) {
  page = parts;
  document.title = byId("title").textContent = data.title;
  showFacts();
  byId("search").addEventListener("input", () => change({ search: byId("search").value }));
  byId("regex").addEventListener("change", () => change({ regex: view.regex ? "" : "1" }));
  byId("back").addEventListener("click", goBack);
  byId("reset").addEventListener("click", () => step(wholeView()));
  graph.addEventListener("pointerleave", (event) => showTip(event, ""));
  addEventListener("resize", page.draw);
  addEventListener("hashchange", readAddress);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", page.draw);
  addEventListener("keydown", (event) => {
    const searches = event.key === "/" && event.target !== byId("search");
    // Left to the browser, Esc would empty the search box.
    if (searches || event.key === "Escape") event.preventDefault();
    if (event.key === "Escape") goBack();
    if (searches) byId("search").focus();
  });
  readAddress();
}
