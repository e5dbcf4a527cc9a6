// Elements are built from nodes, never from markup, so names and content stay text.

export const byId = (id) => document.getElementById(id);

const UNSEEN = /((?!\t)[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}])/u;

function spelledOut(character) {
  const code = character.codePointAt(0);
  if (code >= 0xdc80 && code <= 0xdcff) return `\\x${(code - 0xdc00).toString(16)}`; // not UTF-8
  const short = { "\n": "\\n", "\r": "\\r" }[character];
  return short ?? `U+${code.toString(16).toUpperCase().padStart(4, "0")}`;
}

// Characters that show as nothing, or that reorder their neighbours, are spelled out.
function visible(text) {
  return text.split(UNSEEN).map((part, at) => (at % 2 ? h("span.unseen", spelledOut(part)) : part));
}

// h("button.primary", { onclick }, "text", child, [children])
export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ").trim();
  if (content[0]?.constructor === Object) Object.assign(element, content.shift());
  return fill(element, content);
}

export function fill(element, ...content) {
  const parts = content.flat(Infinity).filter(Boolean);
  element.replaceChildren(...parts.flatMap((part) => (part instanceof Node ? part : visible(part))));
  return element;
}

// Redraws only if the data differs, so that following a run disturbs neither focus nor selection.
const drawn = new WeakMap();
export function draw(element, data, render) {
  const key = JSON.stringify(data);
  if (drawn.get(element) !== key) fill(element, render(data));
  drawn.set(element, key);
  return element;
}

export const below = (top, path) => path.slice(top.length).replace(/^\//, "");
export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const total = (counts) => Object.values(counts).reduce((sum, each) => sum + each, 0);

export const KINDS = { added: "+", modified: "~", deleted: "−", moved: "→" };

export function tally(counts, inWords = false) {
  const part = (kind) => (inWords ? `${number(counts[kind])} ${kind}` : KINDS[kind] + number(counts[kind]));
  const kinds = Object.keys(KINDS).filter((kind) => counts[kind]);
  return h("span.tally", kinds.map((kind) => h(`span.${kind}`, { title: kind }, part(kind))));
}

export const kindMark = (kind) => h(`span.kind.${kind}`, { title: kind, role: "img", ariaLabel: kind }, KINDS[kind]);
export const levelBadge = (level) => h(`span.badge.${level}`, level.replace("_", "-"));
export const empty = (title, ...text) => h("div.empty", h("h2", title), h("p", text));

let toastTimer;
export function toast(...content) {
  fill(byId("toast"), content);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(byId("toast")), 6000);
}
