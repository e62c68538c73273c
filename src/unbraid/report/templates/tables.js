// Tables that sort, filter and save. Each acts on all its rows, however few are on the page.

const SHOWN_ROWS = 500; // a browser lays out this many without a pause
const PRINTED_ROWS = 5000; // a longer table prints only what is shown
const SMALLEST_PROBABILITY = 1e-12; // below this the digits say nothing about real data
const collator = new Intl.Collator(undefined, { numeric: true });

function plain(number) {
  const size = Math.abs(number);
  if (size >= 100 && size < 1e6) return Math.round(number).toLocaleString("en");
  return number === 0 ? "0" : size < 0.001 ? number.toExponential(1) : number.toPrecision(size < 0.1 ? 2 : 3);
}

const NUMBER_FORMS = {
  number: plain,
  signed: (number) => (number > 0 ? "+" : "") + plain(number),
  count: (number) => number.toLocaleString("en"),
  share: (number) => `${Math.round(100 * number)}%`,
  probability: (number) =>
    number < SMALLEST_PROBABILITY ? `< ${SMALLEST_PROBABILITY}` : number < 0.001 ? number.toExponential(1) : number.toPrecision(2),
};
const written = (form, number) => NUMBER_FORMS[form](number).replaceAll("-", "−");

const columnOf = (table, name) => table.columns.find((column) => column.name === name);
const everyRow = (table) => Array.from({ length: table.length }, (_, row) => row);

// A number, a name or a text; null if there is none.
function valueAt(column, row) {
  const value = column?.values[row] ?? null;
  if (value === null) return null;
  if (column.form === "flag") return value ? "yes" : "no";
  const levels = column.levels ?? DATA.names[column.form];
  return levels ? (levels[value] ?? null) : value;
}

function contentAt(table, column, row) {
  const value = valueAt(column, row);
  if (value === null || value === "") return "";
  if (column.form in NUMBER_FORMS) return written(column.form, value);
  if (column.form in KINDS) return link(column.form, value);
  if (column.form === "latents") return titleOf("latent", value);
  if (column.name !== "verdict") return value;
  const edge = columnOf(table, "edge");
  return Object.assign(link(edge.form, valueAt(edge, row), value), { className: `verdict ${value}` });
}

const isShown = (column) => column.form !== "note" && !column.form.endsWith("-edge");

function faintIn(table) {
  if (table.kind === "effects") return (row) => !isDetected(row);
  const faint = new Set(table.faint);
  return (row) => faint.has(row);
}

function legend(columns) {
  const explained = columns.filter((column) => column.meaning);
  const entries = explained.map(({ title, meaning }) => [element("b", {}, `${title}:`), ` ${meaning}. `]);
  return element("p", { className: "legend" }, entries);
}

function heading(column, sort) {
  // A real button here would be left out of the headings that print repeats on each page.
  const cell = element("th", { scope: "col", tabIndex: 0, title: column.meaning }, column.title);
  cell.classList.toggle("number", column.form in NUMBER_FORMS);
  cell.onclick = () => {
    const ascending = cell.ariaSort !== "ascending";
    for (const other of cell.parentNode.cells) other.ariaSort = null;
    cell.ariaSort = ascending ? "ascending" : "descending";
    sort(column, ascending ? 1 : -1);
  };
  cell.onkeydown = (event) => event.key === "Enter" && cell.click();
  return cell;
}

// The table with these `rows`. A `fixed` column is the same in all of them, so is only saved.
function tableView(table, rows, file, fixed) {
  if (!rows.length) return [element("p", { className: "muted" }, "None was found.")];
  const columns = table.columns.filter((column) => isShown(column) && column !== fixed);
  const searched = columns.filter((column) => !(column.form in NUMBER_FORMS));
  const [body, count, isFaint] = [element("tbody"), element("output"), faintIn(table)];
  const input = element("input", { type: "search", autocomplete: "off", placeholder: "Filter by name", ariaLabel: "Filter the table" });
  const more = button("Show all", () => draw(Infinity));
  let kept = rows;

  function cell(column, row) {
    const made = element("td", {}, contentAt(table, column, row));
    if (column.form in NUMBER_FORMS) made.className = "number";
    if (column.form === "signed" && column.values[row]) made.classList.add(column.values[row] > 0 ? "raises" : "lowers");
    return made;
  }
  function draw(most) {
    const line = (row) => element("tr", { className: isFaint(row) ? "faint" : "" }, columns.map((column) => cell(column, row)));
    body.replaceChildren(...kept.slice(0, most).map(line));
    const part = kept.length < rows.length ? `${kept.length.toLocaleString("en")} of ` : "";
    count.value = part + counted(rows.length, "line") + (kept.length > most ? `; the first ${most} are shown` : "");
    more.hidden = kept.length <= most;
    more.classList.toggle("printable", kept.length <= PRINTED_ROWS);
  }
  function update() {
    const passes = filterFor(input.value);
    kept = input.value ? rows.filter((row) => passes(searched.map((column) => valueAt(column, row) ?? ""))) : rows;
    draw(SHOWN_ROWS);
  }
  function sort(column, direction) {
    const compare = column.form in NUMBER_FORMS ? (a, b) => a - b : collator.compare;
    rows = [...rows].sort((i, j) => {
      const [a, b] = [valueAt(column, i), valueAt(column, j)];
      // Blanks go last whichever way the column is sorted.
      return a === null || b === null ? (a === null) - (b === null) : direction * compare(a, b);
    });
    update();
  }
  function save() {
    const saved = table.columns.filter((column) => !column.form.endsWith("-edge"));
    saveCsv([saved.map(({ name }) => name), ...kept.map((row) => saved.map((column) => valueAt(column, row)))], file);
  }

  follow(input, update);
  const head = element("thead", {}, element("tr", {}, columns.map((column) => heading(column, sort))));
  return [
    element("div", { className: "tools" }, input, count, more, element("span", { className: "save" }, button("CSV", save))),
    element("div", { className: "scroll" }, element("table", {}, head, body)),
    legend(columns),
    element("p", { className: "legend" }, rows.some(isFaint) && "Lines in grey italics are not findings. ", table.note.replaceAll("`", "")),
  ];
}

// One row as a list of facts, each with its meaning.
function factsView(table, row) {
  const known = table.columns.filter((column) => isShown(column) && column.name !== table.about && contentAt(table, column, row));
  const fact = (column) => [
    element("dt", {}, column.title),
    element("dd", {}, contentAt(table, column, row), column.meaning && element("small", {}, column.meaning)),
  ];
  return element("dl", { className: "facts" }, known.map(fact));
}
