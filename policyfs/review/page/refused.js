// The Refused tab.

import { byId, counted, draw, empty, h, levelBadge, number, toast } from "./dom.js";

const commonest = (counts) => Object.keys(counts).sort((a, b) => counts[b] - counts[a]).slice(0, 4).join(", ");

function remedy([words, effect]) {
  const copy = () => navigator.clipboard.writeText(words).then(() => toast("Copied."));
  return h("li", effect, words && h("button.copy", { onclick: copy, title: "Copy" }, h("code", words)));
}

function group({ level, rule, remedies, paths, morePaths }) {
  const row = (each) => [each.name, commonest(each.operations), commonest(each.programs), number(each.events)];
  return h(
    "article",
    h("header", levelBadge(level ?? "denied"), h("h3", rule)),
    h(
      "table",
      h("thead", h("tr", ["Path", "Tried", "By", "Times"].map((title) => h("th", title)))),
      h("tbody", paths.map((each) => h("tr", row(each).map((cell) => h("td", cell))))),
    ),
    morePaths > 0 && h("p.note", `And ${counted(morePaths, "more path")}.`),
    h("footer", h("strong", "To allow it"), h("ul", remedies.map(remedy))),
  );
}

function content(refused) {
  if (!refused.recorded) return empty("Not recorded", "This run was started with ", h("code", "--audit off"), ".");
  const remarks = [
    refused.moreGroups > 0 && `${counted(refused.moreGroups, "more reason")} not shown.`,
    refused.absent > 0 && `Not listed: looks for ${counted(refused.absent, "restricted name")} that the project does not have.`,
    refused.dropped > 0 && `${counted(refused.dropped, "event")} could not be recorded.`,
  ].filter(Boolean);
  if (!refused.groups.length) return empty("Nothing was refused", remarks.join(" ") || "What an agent is refused appears here, with the option that would allow it.");
  return [refused.groups.map(group), remarks.map((each) => h("p.lead", each))];
}

export const showRefused = (refused) => draw(byId("refused"), refused, content);
