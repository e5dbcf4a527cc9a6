// One changed file: its name, what happened to it, and its lines.

import { call } from "./api.js";
import { counted, h, kindMark, number } from "./dom.js";

const LINE_CLASSES = { "+": "plus", "-": "minus", "@": "hunk", "\\": "remark", " ": "same" };
const MODES = { 100755: "executable", 120000: "symbolic link", 100644: "ordinary file" };

function line([mark, old, now, spans, leftOut], crlfIsUsual) {
  const text = spans.map(([name, part]) => {
    const shown = crlfIsUsual ? part.replace(/\r$/, "") : part;
    return name ? h(`span.${name}`, shown) : shown;
  });
  return h(
    `div.line.${LINE_CLASSES[mark]}`,
    h("span.number", old && String(old)),
    h("span.number", now && String(now)),
    h("span.sign", "+-".includes(mark) && mark),
    h("code", text, leftOut > 0 && h("span.unseen", `${counted(leftOut, "more character")} not shown`)),
  );
}

// A CR is spelled out only where the lines differ in having one.
function lines(page) {
  const code = page.filter(([mark]) => " +-".includes(mark));
  const crlf = code.every(([, , , spans]) => spans.map(([, part]) => part).join("").endsWith("\r"));
  return page.map((each) => line(each, crlf));
}

function facts({ modes, origin, isFolder }) {
  const mode = (digits) => MODES[digits] ?? `mode ${digits}`;
  const only = modes["new file"] ?? modes["deleted file"];
  return [
    origin && `from ${origin}`,
    isFolder && "folder",
    modes.new && `${mode(modes.old)} → ${mode(modes.new)}`,
    only && only !== "100644" && mode(only),
  ].filter(Boolean);
}

export function diffCard(file, runId, undo) {
  const cut = file.name.lastIndexOf("/") + 1;
  const body = h("div.lines", lines(file.lines));
  let first = file.lines.length;
  const more = h("button.more", { onclick: showMore }, "Show more lines");
  async function showMore() {
    more.disabled = true;
    const page = await call("lines", { run: runId, path: file.path, first }).finally(() => (more.disabled = false));
    first += page.lines.length;
    body.append(...lines(page.lines));
    more.hidden = !page.more;
  }
  const note = file.note ?? (!file.lines.length && !facts(file).length && (file.kind === "modified" ? "The content is the same." : "The file is empty."));
  return [
    h(
      "header",
      kindMark(file.kind),
      h("h3", h("span.dim", file.name.slice(0, cut)), file.name.slice(cut)),
      facts(file).map((fact) => h("span.badge", fact)),
      file.attention && h("span.badge.warning", file.attention),
      h("span.tally", file.added > 0 && h("span.added", `+${number(file.added)}`), file.removed > 0 && h("span.deleted", `−${number(file.removed)}`)),
      file.undone ? h("span.badge.undone", "undone") : h("button.undo", { onclick: () => undo(file.path), ariaLabel: `Undo ${file.name}` }, "Undo"),
    ),
    note && h("p.note", note[0].toUpperCase() + note.slice(1)),
    body,
    file.more && more,
  ];
}
