// The overview, the look-up, and the moves between them.

const MOST_MATCHES = 12;
const SMALLEST_SCALE = 0.85; // a wider picture scrolls, since its text would be too small to read

const [overview, view] = ["#overview", "#view"].map((id) => document.querySelector(id));
const all = (selector, within = overview) => [...within.querySelectorAll(selector)];

for (const figure of all("figure")) saveable(figure);
for (const picture of all("svg")) picture.style.setProperty("--least", `${SMALLEST_SCALE * picture.width.baseVal.value}px`);
const overflow = new ResizeObserver((boxes) => boxes.forEach(({ target }) => target.classList.toggle("wide", target.scrollWidth > target.clientWidth + 1)));
for (const canvas of all(".canvas")) overflow.observe(canvas);
for (const box of all("[data-evidence]")) box.append(...evidenceFor(subjectAt(box.dataset.evidence)).slice(0, 1));
for (const box of all("[data-table]")) {
  const table = DATA.tables[box.dataset.table];
  box.append(...tableView(table, everyRow(table), box.dataset.table));
}

for (const tools of all(".tools:has(+ .panels)")) {
  const [input, count] = tools.children;
  const panels = all("figure", tools.nextElementSibling);
  follow(input, () => {
    const passes = filterFor(input.value);
    for (const panel of panels) panel.hidden = !passes(all("title", panel).map((title) => title.textContent));
    count.value = `${panels.filter((panel) => !panel.hidden).length} of ${panels.length}`;
  });
}

// Pointing at a node or an edge fades all but its neighbours.
for (const graph of all("figure.graph")) {
  const parts = all("[data-nodes]", graph);
  const nodesOf = (part) => part.dataset.nodes.split(" ");
  const attendTo = (part) => {
    const own = part ? nodesOf(part) : [];
    const touching = new Set(parts.filter((other) => own.every((node) => nodesOf(other).includes(node))));
    const near = new Set([...touching].flatMap(nodesOf));
    for (const other of parts) other.classList.toggle("dim", !touching.has(other) && !near.has(other.dataset.nodes));
  };
  graph.addEventListener("pointerover", (event) => attendTo(event.target.closest("[data-nodes]")));
  graph.addEventListener("pointerleave", () => attendTo(null));
}

// The look-up: whole names first, then those that start as typed, then those that hold it.
const lookUp = document.querySelector("#look-up");
const [query, matches] = lookUp.children;

function matchesOf(typed) {
  const key = folded(typed);
  const { names } = termsOf(typed);
  const tests = [(k) => k === key, (k) => k.startsWith(key), (k) => k.includes(key), (k) => names.includes(k)];
  return [...new Set(tests.flatMap((test) => SUBJECTS.filter((subject) => test(subject.key))))];
}

function suggest() {
  const typed = query.value.trim();
  const entry = ({ kind, name }) => element("li", {}, element("a", { href: address(kind, name) }, name, " ", element("small", {}, KINDS[kind])));
  const found = typed ? matchesOf(typed).slice(0, MOST_MATCHES) : [];
  matches.replaceChildren(...(found.length ? found.map(entry) : [element("li", { className: "muted" }, absence(typed))]));
  matches.hidden = !typed;
}

function closeLookUp() {
  query.value = "";
  matches.hidden = true;
}

query.addEventListener("input", suggest);
lookUp.addEventListener("keydown", (event) => {
  const stops = [query, ...all("a", matches)];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Escape") closeLookUp();
  if (!step) return;
  event.preventDefault();
  stops[stops.indexOf(document.activeElement) + step]?.focus();
});
lookUp.addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = query.value.trim();
  if (!typed) return;
  // Only a whole name opens: STAT3 must not silently become STAT3B.
  const whole = SUBJECTS.find(({ name }) => name === typed) ?? SUBJECTS.find(({ key }) => key === folded(typed));
  if (!whole && termsOf(typed).names.length) return;
  location.hash = whole ? address(whole.kind, whole.name) : address("absent", typed);
  closeLookUp();
});

let scrolled = 0; // in the overview, to which Back returns

function route() {
  const subject = subjectAt(location.hash);
  const returning = !subject && overview.hidden;
  view.replaceChildren(...(subject ? viewOf(subject) : []));
  [overview.hidden, view.hidden] = [Boolean(subject), !subject];
  if (subject) scrollTo(0, 0);
  else if (returning && (history.state?.overview || !location.hash)) scrollTo(0, scrolled);
  else document.getElementById(location.hash.slice(1))?.scrollIntoView();
  if (!subject) history.replaceState({ overview: true }, "");
}

history.scrollRestoration = "manual";
addEventListener("scroll", () => overview.hidden || (scrolled = scrollY));
addEventListener("hashchange", route);
addEventListener("pageshow", closeLookUp);
addEventListener("click", (event) => {
  const target = event.target.closest("[data-view]");
  if (target) location.hash = target.dataset.view;
  if (event.target !== query) closeLookUp();
});
addEventListener("beforeprint", () => {
  for (const details of all("details")) details.open = true;
  for (const more of all(".tools > .printable:not([hidden])", document)) more.click();
});
route();
