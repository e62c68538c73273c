// Figures as SVG or PNG, and tables as CSV.

const SVG = "http://www.w3.org/2000/svg";
const PNG_SCALE = 4; // about 300 dots an inch
const LONGEST_PNG_SIDE = 8000; // browsers refuse larger canvases

function download(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name.replace(/[^\p{L}\p{N}._+-]+/gu, "_") }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const button = (text, onclick) => element("button", { type: "button", onclick }, text);

function shape(tag, attributes, ...children) {
  const made = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.flat(Infinity));
  return made;
}

// A figure's pictures, one above another, as the text of one file.
function assembled(figure) {
  let width = 0;
  let height = 0;
  const parts = [...figure.querySelectorAll("svg")].map((picture) => {
    const copy = picture.cloneNode(true);
    copy.setAttribute("y", height + 8);
    copy.setAttribute("x", 8);
    width = Math.max(width, picture.width.baseVal.value + 16);
    height += picture.height.baseVal.value + 16;
    return copy;
  });
  const paper = shape("rect", { width, height, fill: "#fff" });
  const whole = shape("svg", { width, height, viewBox: `0 0 ${width} ${height}` }, paper, parts);
  return { width, height, text: new XMLSerializer().serializeToString(whole) };
}

async function savePng(figure, name) {
  const { width, height, text } = assembled(figure);
  const image = element("img", { src: `data:image/svg+xml;charset=utf-8,${encodeURIComponent(text)}` });
  await image.decode();
  const scale = Math.min(PNG_SCALE, LONGEST_PNG_SIDE / Math.max(width, height));
  const canvas = element("canvas", { width: width * scale, height: height * scale });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.toBlob((blob) => download(blob, `${name}.png`));
}

function saveable(figure) {
  const name = figure.dataset.file;
  const saveSvg = () => download(new Blob([assembled(figure).text], { type: "image/svg+xml" }), `${name}.svg`);
  figure.append(element("div", { className: "save" }, button("SVG", saveSvg), button("PNG", () => savePng(figure, name))));
  return figure;
}

// As in the files of a fit: what a spreadsheet would run as a formula gets a leading apostrophe.
function csvField(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^(?!-\d+(\.\d+)?$)\s*[=+\-@]/.test(value) ? `'${value}` : value;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function saveCsv(rows, name) {
  const text = rows.map((row) => `${row.map(csvField).join(",")}\r\n`).join("");
  const mark = /[^\x00-\x7f]/.test(text) ? "\ufeff" : ""; // without which Excel does not read UTF-8
  download(new Blob([mark, text], { type: "text/csv" }), `${name}.csv`);
}
