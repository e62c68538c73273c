// The pictures of a view. They are drawn on demand, since a report has thousands of views.

const COLOURS = { ink: "#1f2a33", muted: "#66717a", rule: "#dde1e4", other: "#9aa3aa", up: "#bf4b35", down: "#2f6ba3", cause: "#23695f", effect: "#c77c02", plain: "#1f2a33" };
const PLOT_WIDTH = 340; // fits a phone at full size
const INTERVAL = 1.96; // standard errors on each side of a 95% interval
const LETTER_WIDTH = 6.4;

// XML cannot hold control characters, and a saved figure must open.
const printable = (text) => text.replace(/[\x00-\x1f\ufffe\uffff]/g, " ");
const clipped = (name, most) => (name.length > most ? `${[...name].slice(0, most - 1).join("")}…` : name);
const words = (x, y, text, more = {}) => shape("text", { x, y, "font-size": 11, fill: COLOURS.ink, ...more }, printable(text));
const stroke = (x1, y1, x2, y2, colour, more = {}) => shape("line", { x1, y1, x2, y2, stroke: colour, ...more });
const tied = (kind, name, tip, ...marks) => shape("g", { "data-view": address(kind, name) }, shape("title", {}, printable(tip)), marks);

// A map from values, and zero, to positions between `from` and `to`, with round ticks.
function axis(values, from, to) {
  let [low, high] = values.reduce(([a, b], value) => [Math.min(a, value), Math.max(b, value)], [0, 0]);
  const margin = 0.06 * (high - low) || 1;
  [low, high] = [low - margin, high + margin];
  const rough = (high - low) / 5;
  const step = [1, 2, 5, 10].map((k) => k * 10 ** Math.floor(Math.log10(rough))).find((k) => k >= rough);
  const ticks = [];
  for (let k = Math.ceil(low / step); k * step <= high; k++) ticks.push(Number((k * step).toPrecision(6)));
  return Object.assign((value) => from + ((value - low) / (high - low)) * (to - from), { low, high, ticks });
}

const tickText = (tick) => String(tick).replace("-", "−");

function bottomAxis(x, top, bottom, label) {
  const centred = { "text-anchor": "middle", fill: COLOURS.muted };
  const middle = Math.min((x(x.low) + x(x.high)) / 2, PLOT_WIDTH - (label.length * 5.4) / 2);
  return [
    x.ticks.map((tick) => [stroke(x(tick), top, x(tick), bottom, tick ? COLOURS.rule : COLOURS.other), words(x(tick), bottom + 14, tickText(tick), centred)]),
    words(middle, bottom + 31, label, centred),
  ];
}

function plotted(height, marks, caption, file) {
  const size = { width: PLOT_WIDTH, height, viewBox: `0 0 ${PLOT_WIDTH} ${height}` };
  const picture = shape("svg", { ...size, role: "img", "aria-label": printable(caption), "font-family": "Helvetica, Arial, 'Liberation Sans', sans-serif" }, marks);
  const figure = element("figure", {}, element("div", { className: "canvas" }, picture), element("figcaption", {}, caption));
  figure.dataset.file = file;
  return saveable(figure);
}

// Bars for `items` of name, value, error and whether it is detected.
function bars(kind, items, label, caption, file) {
  const titles = items.map(({ name }) => clipped(titleOf(kind, name), 22));
  const left = LETTER_WIDTH * Math.max(...titles.map((title) => title.length)) + 18;
  const ends = ({ value, error }) => [value - INTERVAL * error, value + INTERVAL * error];
  const [x, bottom] = [axis(items.flatMap(ends), left, PLOT_WIDTH - 10), 17 * items.length + 6];
  const rows = items.map((item, k) => {
    const [y, [low, high]] = [12 + 17 * k, ends(item)];
    const fill = COLOURS[item.detected ? (item.value > 0 ? "up" : "down") : "other"];
    const bar = { x: Math.min(x(0), x(item.value)), y: y - 5, width: Math.abs(x(item.value) - x(0)), height: 10, fill };
    const name = words(left - 6, y + 4, titles[k], { "text-anchor": "end" });
    return tied(kind, item.name, `${item.name}: ${written("signed", item.value)}`, name, shape("rect", bar), stroke(x(low), y, x(high), y, COLOURS.ink));
  });
  return plotted(bottom + 38, [bottomAxis(x, 2, bottom, label), ...rows], caption, file);
}

// Points of name, colour, two coordinates and their errors. Those at `named` get a label if there is room.
function scatter({ kind, points, x: xLabel, y: yLabel, slope, caption }, named, file) {
  const [left, bottom] = [48, 236];
  const reach = (at) => points.flatMap((point) => [-1, 1].map((side) => point[at] + side * INTERVAL * (point[at + 2] ?? 0)));
  const [x, y] = [axis(reach(2), left, PLOT_WIDTH - 10), axis(reach(3), bottom, 8)];
  const muted = { fill: COLOURS.muted };
  const marks = [
    y.ticks.map((tick) => [stroke(left, y(tick), x(x.high), y(tick), tick ? COLOURS.rule : COLOURS.other), words(left - 5, y(tick) + 4, tickText(tick), { ...muted, "text-anchor": "end" })]),
    words(0, 0, yLabel, { ...muted, "text-anchor": "middle", transform: `translate(11 ${bottom / 2 + 16}) rotate(-90)` }),
    bottomAxis(x, 8, bottom, xLabel),
  ];
  if (slope) {
    const [least, most] = [y.low / slope, y.high / slope].sort((a, b) => a - b);
    const [from, to] = [Math.max(x.low, least), Math.min(x.high, most)];
    marks.push(stroke(x(from), y(slope * from), x(to), y(slope * to), COLOURS.muted, { "stroke-dasharray": "4 3" }));
  }
  for (const [name, role, a, b, across, up] of points) {
    const [colour, pale] = [COLOURS[role], { "stroke-opacity": 0.35 }];
    const whiskers = [
      across ? stroke(x(a - INTERVAL * across), y(b), x(a + INTERVAL * across), y(b), colour, pale) : [],
      up ? stroke(x(a), y(b - INTERVAL * up), x(a), y(b + INTERVAL * up), colour, pale) : [],
    ];
    const dot = shape("circle", { cx: x(a), cy: y(b), r: role === "other" ? 2.2 : 3.2, fill: colour });
    marks.push(tied(kind, name, `${name}: ${written("signed", a)}, ${written("signed", b)}`, whiskers.flat(), dot));
  }
  // What is taken, as a left end, a width, a middle and the clearance above and below.
  const taken = points.map(([, , a, b]) => [x(a) - 2, 4, y(b), 6]);
  for (const [name, , a, b] of named) {
    const [text, middle] = [clipped(name, 14), y(b)];
    const width = LETTER_WIDTH * text.length;
    const clear = (start) => start > left && start + width < PLOT_WIDTH && taken.every(([s, w, m, gap]) => Math.abs(m - middle) > gap || start > s + w + 2 || s > start + width + 2);
    const start = [x(a) + 5, x(a) - 5 - width].find(clear);
    if (start === undefined) continue;
    taken.push([start, width, middle, 11]);
    const before = start < x(a);
    marks.push(words(before ? start + width : start, middle + 3, text, { "font-size": 10, "text-anchor": before ? "end" : "start", "pointer-events": "none", stroke: "#fff", "stroke-width": 2.5, "paint-order": "stroke" }));
  }
  return plotted(bottom + 38, marks, caption, file);
}

function evidenceFor({ kind, name }) {
  return DATA.views[kind][name].map((picture, k) => {
    const named = picture.points.filter(([, role]) => role !== "other");
    return scatter(picture, named.slice(0, 12), `${name}-evidence-${k + 1}`);
  });
}
