// The Agent's view tab.

import { latestOnly } from "./api.js";
import { byId, h, levelBadge } from "./dom.js";
import { Tree } from "./tree.js";

const askRows = latestOnly("view");
let runId;

export const tree = new Tree(byId("view-tree"), {
  load: (shown) => askRows({ run: runId, shown }),
  cells: (row) => [
    h(`span.name.${row.level === "hidden" ? "gone" : ""}`, row.name, { folder: "/", symlink: " ↗" }[row.kind]),
    row.level && row.level !== "normal" && levelBadge(row.level),
    row.refused?.length > 0 && h("span.badge.denied", `no ${row.refused.join(", ")}`),
    h("span.why", { title: row.why ?? "" }, row.why),
  ],
});

export function showView(run) {
  runId = run?.id ?? null;
  return tree.refresh();
}
