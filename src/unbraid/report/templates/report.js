"use strict";

const collator = new Intl.Collator(undefined, { numeric: true });

function sortBy(table, header) {
  const ascending = header.getAttribute("aria-sort") !== "ascending";
  for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  const compare = header.classList.contains("number")
    ? (a, b) => Number(a.dataset.value) - Number(b.dataset.value) || 0
    : (a, b) => collator.compare(a.textContent, b.textContent);
  const cells = [...table.tBodies[0].rows].map((row) => row.cells[header.cellIndex]);
  // Empty cells go last whichever way the column is sorted.
  cells.sort((a, b) => !a.textContent - !b.textContent || (ascending ? 1 : -1) * compare(a, b));
  table.tBodies[0].append(...cells.map((cell) => cell.parentNode));
}

function search(box, items, textOf) {
  const input = box.querySelector("input");
  const count = box.querySelector("output");
  const whole = count.textContent;
  const texts = items.map((item) => textOf(item).toLowerCase().replaceAll("−", "-"));
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = texts.map((text) => words.every((word) => text.includes(word)));
    items.forEach((item, k) => (item.style.display = found[k] ? "" : "none"));
    count.textContent = words.length ? `${found.filter(Boolean).length} of ${whole}` : whole;
  });
}

const joined = (parts) => [...parts].map((part) => part.textContent).join("\n");

for (const box of document.querySelectorAll(".table")) {
  const table = box.querySelector("table");
  search(box, [...table.tBodies[0].rows], (row) => joined(row.cells));
  for (const header of table.tHead.rows[0].cells) {
    header.addEventListener("click", () => sortBy(table, header));
  }
}

const features = document.querySelector("#features");
if (features.querySelector("input")) {
  search(features, [...features.querySelectorAll("svg")], (svg) => joined(svg.querySelectorAll("title")));
}

// Pointing at a node or an edge fades all but its neighbours.
const picture = document.querySelector("#picture");
const parts = [...picture.querySelectorAll("[data-nodes]")];
const nodesOf = (part) => part.dataset.nodes.split(" ");

function attendTo(part) {
  const own = part ? nodesOf(part) : [];
  const touching = new Set(parts.filter((other) => own.every((node) => nodesOf(other).includes(node))));
  const near = new Set([...touching].flatMap(nodesOf));
  for (const other of parts) {
    other.classList.toggle("dim", !touching.has(other) && !near.has(other.dataset.nodes));
  }
}
picture.addEventListener("pointerover", (event) => attendTo(event.target.closest("[data-nodes]")));
picture.addEventListener("pointerleave", () => attendTo(null));

// A graph that is too wide shrinks to fit, unless its text would become too small to read.
const SMALLEST_SCALE = 0.7;
const actualSize = document.querySelector("#actual-size");
const scale = picture.clientWidth / picture.querySelector("svg").width.baseVal.value;
const resize = () => picture.classList.toggle("actual", actualSize.checked);
if (scale > 0.9) actualSize.closest(".tools").remove();
actualSize.checked = scale < SMALLEST_SCALE;
actualSize.addEventListener("change", resize);
resize();

addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
