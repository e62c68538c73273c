// The report's data, and the names in it. Names only ever enter the page as text nodes.

const DATA = JSON.parse(document.querySelector("#data").textContent);
const KINDS = {
  context: DATA.words.context,
  feature: DATA.words.feature,
  latent: DATA.words.latent,
  confounder: "confounder",
};

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return made;
}

const folded = (text) => text.trim().normalize("NFKC").toLowerCase();
const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const address = (kind, name) => `#${kind}/${encodeURIComponent(name)}`;

// A latent bears the name of a context, so it never appears without its noun.
const titleOf = (kind, name) => (kind === "latent" ? `${name} ${KINDS.latent}` : name);
const link = (kind, name, text = titleOf(kind, name)) => element("a", { href: address(kind, name) }, text);

function subjectAt(hash) {
  const [, kind, name] = hash.match(/^#([\w-]+)\/(.*)$/s) ?? [];
  try {
    return kind && { kind, name: decodeURIComponent(name) };
  } catch {
    return { kind, name }; // typed by hand, with a bare percent sign
  }
}

const SUBJECTS = Object.keys(KINDS).flatMap((kind) =>
  DATA.names[kind].map((name) => ({ kind, name, key: folded(name) })),
);
const KNOWN = new Set(SUBJECTS.map(({ key }) => key));

// What was typed, as whole names and other words. Names may hold spaces and commas.
function termsOf(typed) {
  const split = (text, separator) => (KNOWN.has(text) ? [text] : text.split(separator).map(folded));
  const terms = split(folded(typed), /[,;]/).flatMap((part) => split(part, /\s+/)).filter(Boolean);
  return { names: terms.filter((term) => KNOWN.has(term)), words: terms.filter((term) => !KNOWN.has(term)) };
}

// A name matches only itself, and any of several will do. Every other word must occur somewhere.
function filterFor(typed) {
  const { names, words } = termsOf(typed);
  return (cells) => {
    const texts = cells.map(folded);
    const listed = texts.flatMap((text) => [text, ...text.split(", ")]);
    return (
      (!names.length || names.some((name) => listed.includes(name))) &&
      words.every((word) => texts.some((text) => text.includes(word)))
    );
  };
}

// Calls `update` now, on typing, and when the browser restores the page with its own idea of the text.
function follow(input, update) {
  input.addEventListener("input", update);
  input.refresh = update;
  update();
}
addEventListener("pageshow", () =>
  setTimeout(() => document.querySelectorAll(".tools input").forEach((input) => input.refresh?.())),
);
