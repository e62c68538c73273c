// The view of one context, feature, hidden variable or edge: its rows of every table.

const MOST_BARS = 14;
const MOST_NAMED = 6;
const MOST_DOTS = 3000; // of a volcano plot, the clearest first
const SMALLEST_Q = 1e-300;

const EFFECTS = DATA.tables.effects;
const effectAt = (name, row) => valueAt(columnOf(EFFECTS, name), row);
const movers = new Set();
if (EFFECTS) {
  const [table, isFaint] = [DATA.tables.by_context, faintIn(DATA.tables.by_context)];
  for (const row of everyRow(table)) if (!isFaint(row)) movers.add(valueAt(columnOf(table, "context"), row));
}

// Some pairs pass by chance, so the context as a whole must pass too.
function isDetected(row) {
  return (effectAt("q_value", row) ?? 1) <= DATA.detected && movers.has(effectAt("context", row));
}

function rowsWith(table, kind, name) {
  const position = DATA.names[kind].indexOf(name);
  const columns = table.columns.filter((column) => column.form === kind);
  const rows = columns.length ? everyRow(table).filter((row) => columns.some((column) => column.values[row] === position)) : [];
  return { rows, fixed: columns.length === 1 ? columns[0] : undefined };
}

function someLinks(kind, names) {
  const rest = names.length > MOST_NAMED ? ` and ${DATA.effects.complete ? "" : "at least "}${(names.length - MOST_NAMED).toLocaleString("en")} more` : "";
  return element("span", {}, names.slice(0, MOST_NAMED).map((name, k) => [k ? ", " : "", link(kind, name)]), rest);
}

// What was measured of a context or a feature, in a sentence.
function effectsSentence(kind, name, rows) {
  const other = kind === "context" ? "feature" : "context";
  const { tested, measured } = DATA.effects;
  if (DATA.names[kind].indexOf(name) >= (kind === "context" ? tested : measured)) {
    return DATA.controls.includes(name) && kind === "context" ? "This is the control, against which all effects are measured." : "Its effects were not tested.";
  }
  const verbs = kind === "context" ? ["It lowers ", "It raises "] : ["It is lowered by ", "It is raised by "];
  const clauses = [-1, 1].flatMap((sign, k) => {
    const names = rows.filter((row) => isDetected(row) && sign * effectAt("estimate", row) > 0).map((row) => effectAt(other, row));
    return names.length ? [element("span", { className: k ? "raises" : "lowers" }, verbs[k]), someLinks(other, names), ". "] : [];
  });
  if (clauses.length) return clauses;
  return kind === "context"
    ? `It changes none of the ${counted(measured, KINDS.feature)} detectably. More ${DATA.words.row}s might show an effect.`
    : `It was measured, and none of the ${counted(tested, KINDS.context)} changes it detectably.`;
}

function effectPictures(kind, name, rows) {
  if (!rows.length) return [];
  const [other, unit] = [kind === "context" ? "feature" : "context", DATA.effects.unit];
  const items = rows.slice(0, MOST_DOTS).map((row) => ({
    name: effectAt(other, row),
    value: effectAt("estimate", row),
    error: effectAt("std_error", row) ?? 0,
    q: Math.max(effectAt("q_value", row) ?? 1, SMALLEST_Q),
    detected: isDetected(row),
  }));
  const grey = `Grey: not detected at q up to ${DATA.detected}.`;
  const label = `${kind === "context" ? "Under " : ""}${clipped(name, 20)} (${unit})`;
  const top = items.slice(0, MOST_BARS).sort((a, b) => a.value - b.value);
  const pictures = [bars(other, top, label, `The clearest effects, with 95% intervals. ${grey}`, `${name}-effects`)];
  if (kind === "context") {
    const points = items.map((item) => [item.name, item.detected ? (item.value > 0 ? "up" : "down") : "other", item.value, -Math.log10(item.q)]);
    const caption = `Each point is a ${KINDS.feature}; higher is more certain. ${grey}`;
    const named = points.filter(([, role]) => role !== "other").slice(0, 12);
    pictures.push(scatter({ kind: other, points: points.reverse(), x: label, y: "−log10 q", caption }, named, `${name}-volcano`));
  }
  return pictures;
}

function hiddenPictures(kind, name) {
  const picture = (key, other, column, label, caption) => {
    const table = Object.values(DATA.tables).find((found) => found.kind === key && columnOf(found, kind));
    if (!table) return [];
    const isFaint = faintIn(table);
    const items = rowsWith(table, kind, name).rows.slice(0, MOST_BARS).map((row) => ({
      name: valueAt(columnOf(table, other), row),
      value: valueAt(columnOf(table, column), row) ?? 0,
      error: valueAt(columnOf(table, "std_error"), row) ?? 0,
      detected: !isFaint(row),
    }));
    return items.length ? [bars(other, items, label, caption, `${name}-${key}`)] : [];
  };
  const sd = "SD is a standard deviation of the control.";
  return [
    ...picture("shifts", "context", "shift", `Shift of the ${KINDS[kind]} (SD)`, `What each ${KINDS.context} does to it, with 95% intervals. Grey: within noise.`),
    ...picture("features", "feature", "total", "Change in SD as it rises by 1 SD", `The ${KINDS.feature}s that rise (red) and fall (blue) with it. ${sd}`),
  ];
}

function summaryOf(kind, name) {
  if (kind === "latent" || kind === "confounder") return [DATA.views[kind][name], hiddenPictures(kind, name)];
  if (!EFFECTS) return [DATA.effects, []];
  const rows = rowsWith(EFFECTS, kind, name).rows.filter((row) => effectAt("estimate", row) !== null);
  return [effectsSentence(kind, name, rows), effectPictures(kind, name, rows)];
}

function sectionsOf(kind, name) {
  const [facts, lists] = [[], []];
  for (const [key, table] of Object.entries(DATA.tables)) {
    const { rows, fixed } = rowsWith(table, kind, name);
    if (!rows.length) continue;
    const title = element("h3", {}, table.title);
    if (fixed?.name === table.about) facts.push(element("div", {}, title, factsView(table, rows[0])));
    else lists.push(element("section", { className: `table ${table.kind}` }, title, tableView(table, rows, `${name}-${key}`, fixed)));
  }
  return [element("div", { className: "columns" }, facts), lists];
}

function nameView({ kind, name }) {
  const [sentence, pictures] = summaryOf(kind, name);
  const namesakes = SUBJECTS.filter((other) => other.kind !== kind && other.key === folded(name));
  const also = namesakes.map((other, k) => [k ? ", " : "See also ", link(other.kind, other.name, `the ${KINDS[other.kind]} ${other.name}`)]);
  return [
    element("p", { className: "kind" }, KINDS[kind]),
    element("h1", {}, titleOf(kind, name)),
    element("p", { className: "lede" }, sentence),
    element("p", { className: "muted" }, also),
    element("div", { className: "pictures" }, pictures),
    sectionsOf(kind, name),
  ];
}

function edgeView(subject) {
  const table = Object.values(DATA.tables).find((found) => columnOf(found, "edge")?.form === subject.kind);
  const [row] = rowsWith(table, subject.kind, subject.name).rows;
  const [node, at] = [columnOf(table, "cause").form, (name) => valueAt(columnOf(table, name), row)];
  return [
    element("p", { className: "kind" }, `Edge between ${KINDS[node]}s`),
    element("h1", {}, `${titleOf(node, at("cause"))} → ${titleOf(node, at("effect"))}`),
    element("p", { className: "lede" }, at("sentence")),
    element("p", {}, element("span", { className: `verdict ${at("verdict")}` }, at("verdict")), " ", at("reason")),
    element("div", { className: "pictures" }, evidenceFor(subject)),
    factsView(table, row),
  ];
}

// A name that the report lacks must not look like one that nothing moves.
function absence(name) {
  const reasons = DATA.omissions.filter(([, names]) => names.some((left) => folded(left) === folded(name)));
  if (reasons.length) return `“${name}” has no results here. ${reasons.map(([message]) => message).join(" ")}`;
  const features = counted(DATA.names.feature.length, KINDS.feature);
  return `“${name}” was not measured, or was not read: it is not among the ${features} here, and is no ${KINDS.context}. The report cannot say whether anything changes it.`;
}

function viewOf(subject) {
  const known = Object.hasOwn(DATA.names, subject.kind) && DATA.names[subject.kind].includes(subject.name);
  const back = element("a", { href: "#top", className: "screen back" }, "← The whole report");
  if (!known) return [back, element("h1", {}, subject.name), element("p", { className: "lede" }, absence(subject.name))];
  return [back, subject.kind in KINDS ? nameView(subject) : edgeView(subject)].flat(Infinity);
}
