// The Changes tab: the summary, the tree of changed files, and the diffs of what is selected.

import { latestOnly } from "./api.js";
import { diffCard } from "./diff.js";
import { below, byId, draw, empty, h, kindMark, tally, total } from "./dom.js";
import { Tree } from "./tree.js";

const FILES_AT_ONCE = 15;
const [filter, reading, diffs, moreDiffs] = ["filter", "reading", "diffs", "more-diffs"].map(byId);
const [askRows, askDiffs] = [latestOnly("changes"), latestOnly("diffs")];
let run, undo, pages;

export const tree = new Tree(byId("change-tree"), {
  load: (shown) => askRows({ run: run.id, filter: filter.value, shown }),
  cells: (row) => [
    !row.counts && kindMark(row.kind),
    h(`span.name.${row.folded ? "dim" : ""}.${row.kind === "deleted" ? "gone" : ""}`, { title: row.name }, row.name),
    row.undone && h("span.added", { title: "undone" }, "✓"),
    row.counts && !row.shown && tally(row.counts),
  ],
  onSelect: () => showSelected(),
});

function overview({ attention, moreAttention, folded, damage }) {
  const link = ({ name, path }) => (path ? h("button.link", { onclick: () => tree.select(path) }, name) : h("code", name));
  return [
    damage.length > 0 && h("div.callout.danger", h("h2", "Part of the journal is damaged"), damage.map((each) => h("p", each))),
    attention.length > 0 &&
      h(
        "div.callout",
        h("h2", "Read these first: they can run later, outside the sandbox"),
        h("dl", attention.map((each) => [h("dt", link(each)), h("dd", each.why)])),
        moreAttention > 0 && h("p", `And ${moreAttention} more.`),
      ),
    folded.length > 0 && h("p.folded", h("span.dim", "Folded away"), folded.map((each) => h("span.chip", link(each), tally(each.counts)))),
  ];
}

function folderBar(path) {
  const row = tree.rows.find((each) => each.path === path);
  if (!row?.counts || !total(row.counts)) return [];
  const button = h("button.undo", { onclick: () => undo(path) }, "Undo folder");
  return h("div.folder-bar", h("h2", `${below(run.top, path)}/`), tally(row.counts, true), button);
}

// A card stays in place as long as its file does, so that the page holds still while a run goes on.
function showCards(files) {
  const cards = new Map([...diffs.children].map((card) => [card.path, card]));
  files.forEach((file, at) => {
    const card = cards.get(file.path) ?? h("article", { path: file.path });
    draw(card, [run.id, file], () => diffCard(file, run.id, undo));
    if (diffs.children[at] !== card) diffs.insertBefore(card, diffs.children[at] ?? null);
  });
  while (diffs.children.length > files.length) diffs.lastChild.remove();
}

async function loadDiffs(from = 0) {
  const path = tree.selected ?? run.top;
  const count = pages * FILES_AT_ONCE - from;
  const answer = await askDiffs({ run: run.id, path, filter: filter.value, first: from, count });
  if (!answer) return;
  const files = (diffs.files = [...(from ? diffs.files : []), ...answer.files]);
  const whole = path === run.top && !filter.value;
  const row = tree.rows.find((each) => each.path === path);
  draw(byId("overview"), [run.id, whole && run.summary, !whole && [row?.counts, path], files.length > 0], () => {
    if (files.length) return whole ? overview(run.summary) : path !== run.top && folderBar(path);
    return empty("Nothing here", filter.value ? "No changed file matches the filter." : "This path is as it was before the run.");
  });
  showCards(files);
  moreDiffs.hidden = !answer.more;
  return true;
}

async function showSelected() {
  pages = 1;
  moreDiffs.hidden = true;
  if (await loadDiffs()) reading.scrollTop = 0;
}

moreDiffs.onclick = () => {
  moreDiffs.hidden = true;
  pages += 1;
  loadDiffs(diffs.files.length);
};
new IntersectionObserver(([seen]) => seen.isIntersecting && moreDiffs.click(), { root: reading, rootMargin: "600px" }).observe(moreDiffs);

let typing;
filter.oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => (tree.reset(), Promise.all([tree.refresh(), showSelected()])), 120);
};
filter.onkeydown = (event) => {
  if (["ArrowDown", "Enter", "Escape"].includes(event.key)) tree.element.focus();
};

function nothing(chosen) {
  if (!chosen) return empty("No runs yet", "Start an agent with ", h("code", "policyfs run -- AGENT"), " in this project. What it changes appears here as it happens.");
  if (chosen.summary.damage.length) return overview(chosen.summary);
  if (chosen.going) return empty("No changes so far", "They appear here as the run makes them.");
  return empty("Nothing changed", "This run left the project as it found it.");
}

export async function showChanges(chosen, undoPath) {
  const isOther = chosen?.id !== run?.id;
  [run, undo] = [chosen, undoPath];
  const isEmpty = !run?.summary.changes;
  byId("no-changes").hidden = !isEmpty;
  byId("files").hidden = reading.hidden = isEmpty;
  if (isOther) {
    filter.value = "";
    pages = 1;
    tree.reset();
    showCards([]);
    draw(byId("overview"), null, () => []);
  }
  if (isEmpty) return draw(byId("no-changes"), [run?.going, run?.summary], () => nothing(run));
  await tree.refresh();
  await loadDiffs();
}
