// Helpers that build elements and format numbers. Strings become only text nodes, so a node's text cannot become markup.

const STATUS_WORDS = { fail: "failed", error: "untested", warn: "warned", pass: "passed", skip: "skipped" };

const byId = (id) => document.getElementById(id);
const known = (value) => value !== null && value !== undefined;

function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (known(value) && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

// `kind` is a tag name with optional classes, such as "p.quiet". An object of attributes may come before the children.
function html(kind, ...rest) {
  const [tag, ...classes] = kind.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  return fillElement(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, rest);
}

function svg(tag, attributes, ...children) {
  return fillElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const badge = (status, word) => html(`span.badge.${status}`, word ?? STATUS_WORDS[status] ?? status);
const definitions = (pairs) => html("dl", pairs.map(([label, text]) => [html("dt", label), html("dd", text)]));
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const exact = (value) => (typeof value === "number" ? value.toLocaleString("en") : String(value));

function figure(value) {
  const digits = Math.abs(value) >= 100 ? 0 : 1;
  return value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

function bytes(count) {
  const power = Math.min(Math.max(Math.floor(Math.log2(count) / 10), 0), 4);
  return `${figure(count / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function duration(seconds) {
  if (seconds >= 7200) return `${figure(seconds / 3600)} h`;
  return seconds >= 120 ? `${figure(seconds / 60)} min` : `${figure(seconds)} s`;
}

// Marks each table that is wider than its box, so that the box says that it scrolls.
function markCutTables() {
  for (const box of document.querySelectorAll(".scrolls")) box.classList.toggle("is-cut", box.scrollWidth > box.clientWidth + 1);
}
