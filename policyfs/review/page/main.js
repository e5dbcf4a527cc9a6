// The frame: the list of runs, the heading, the tabs and the keys. It asks for news every second.

import { Failed, SignedOut, call, latestOnly, signIn } from "./api.js";
import { tree as changeTree, showChanges } from "./changes.js";
import { byId, draw, empty, fill, h, number, tally, total } from "./dom.js";
import { showRefused } from "./refused.js";
import { askToUndo } from "./undo.js";
import { showView, tree as viewTree } from "./view.js";

const TABS = ["changes", "refused", "view"];
const [askRun, askRefused] = [latestOnly("run"), latestOnly("refused")];
let runs = [];
let faults = [];
let chosenId; // "" for the project as a whole; undefined until there is something to choose
let run, tab;

const clock = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
const live = () => h("span.live", "running");

function age(seconds) {
  const past = Date.now() / 1000 - seconds;
  const [unit, size] = [["day", 86400], ["hour", 3600], ["minute", 60]].find(([, each]) => past >= each) ?? [];
  return unit ? new Intl.RelativeTimeFormat("en", { style: "short" }).format(-Math.floor(past / size), unit) : "just now";
}

function showRuns() {
  const list = byId("runs");
  const hadFocus = list.contains(document.activeElement);
  const item = (each) =>
    h(
      "button.run",
      { onclick: () => choose(each.id), ariaCurrent: each.id === chosenId, title: each.command },
      h("code", each.command),
      h("small", each.going ? live() : age(each.started), total(each.counts) ? tally(each.counts) : h("span", "no changes")),
    );
  const whole = h("button.run", { onclick: () => choose(""), ariaCurrent: !chosenId }, "Whole project", h("small", "All refusals, and the policy"));
  draw(list, [runs, faults, chosenId, runs.map((each) => age(each.started))], () => [whole, h("h2", "Runs"), runs.length ? runs.map(item) : h("p.dim", "None yet"), faults.map((each) => h("p.deleted", each))]);
  if (hadFocus && !list.contains(document.activeElement)) list.querySelector("[aria-current=true]")?.focus();
}

const undo = (path) => run?.summary.changes && askToUndo(run, path, () => refresh(true));

function heading() {
  if (!run) return h("div", h("h1.plain", "Whole project"), h("p", "Refusals of every run, with those that changed nothing."));
  const folded = total(run.counts) - total(run.summary.counts);
  const undone = runs.find((each) => each.id === run.undoes);
  return [
    h(
      "div",
      h("h1", { title: run.command }, run.command),
      h(
        "p",
        run.going && live(),
        h("span", clock(run.started)),
        h("span", "run ", h("code", run.id)),
        undone && h("span", "undoes ", h("button.link", { onclick: () => choose(undone.id) }, undone.id)),
        tally(run.summary.counts, true),
        folded > 0 && h("span", `${number(folded)} folded`),
      ),
    ),
    run.summary.changes > 0 && run.summary.undone === run.summary.changes && h("span.badge.undone", "all undone"),
    run.summary.changes > run.summary.undone && h("button.primary", { id: "undo-all", onclick: () => undo(run.top) }, "Undo all"),
  ];
}

const showCount = (name, count) => fill(byId(`tab-${name}`).querySelector(".count"), count > 0 && number(count));

async function loadRefused() {
  const refused = await askRefused({ run: chosenId || null });
  if (!refused) return;
  showRefused(refused);
  showCount("refused", refused.paths);
}

async function loadRun() {
  const id = chosenId;
  document.body.classList.toggle("loading", Boolean(id) && run?.id !== id);
  const answer = id ? await askRun({ run: id }).finally(() => document.body.classList.remove("loading")) : undefined;
  if (answer === null || id !== chosenId) return;
  run = answer;
  byId("tab-changes").hidden = !run && runs.length > 0;
  openTab(tab);
  draw(byId("heading"), [run?.id, run?.going, run?.summary], heading);
  showCount("changes", run && total(run.summary.counts));
  await Promise.all([showChanges(run, undo), loadRefused(), tab === "view" && showView(run)]);
}

const remember = () => history.replaceState(null, "", `#${new URLSearchParams({ run: chosenId ?? "", tab })}`);

function choose(id) {
  if (id === undefined || id === chosenId) return;
  chosenId = id;
  remember();
  showRuns();
  byId("runs").querySelector("[aria-current=true]").scrollIntoView({ block: "nearest" });
  return loadRun();
}

function openTab(name) {
  tab = name = byId(`tab-${name}`).hidden ? "refused" : name;
  for (const each of TABS) {
    Object.assign(byId(`tab-${each}`), { ariaSelected: each === name, tabIndex: each === name ? 0 : -1 });
    byId(each).hidden = each !== name;
  }
  remember();
}

// All that can change what is shown of the chosen run.
const family = () => runs.filter((each) => each.id === chosenId || each.undoes).map((each) => [each.id, each.length, each.going]);

async function refresh(always) {
  const answer = await call("runs");
  const before = JSON.stringify(family());
  ({ runs, faults } = answer);
  document.title = `${answer.project} · policyfs review`;
  draw(byId("project"), answer.project, (name) => name);
  if (chosenId !== "" && !runs.some((each) => each.id === chosenId)) chosenId = (runs.find((each) => !each.undoes && (each.going || total(each.counts))) ?? runs[0])?.id;
  showRuns();
  if (always || (chosenId || undefined) !== run?.id || JSON.stringify(family()) !== before) await loadRun();
  else if (!run || run.going) await loadRefused();
}

function report(error) {
  if (!(error instanceof SignedOut)) return (fill(byId("trouble"), error.message).hidden = false);
  const advice = ["Each link works once. For a new one, press Enter where ", h("code", "policyfs review"), " is running."];
  fill(document.body, empty("This page needs a new link", advice));
}

// A large run that keeps changing is asked about less often, so that the page does not slow it.
async function follow(always) {
  const start = performance.now();
  try {
    if (always || !document.hidden) await refresh(always);
    if (follow.failed) byId("trouble").hidden = true;
    follow.failed = false;
  } catch (error) {
    report(error);
    if (error instanceof SignedOut) return;
    follow.failed = true;
  }
  setTimeout(follow, Math.min(10_000, 1000 + 2 * (performance.now() - start)), false);
}

function setTheme(theme) {
  document.documentElement.style.colorScheme = theme;
  localStorage.setItem("theme", theme);
}

function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  setTheme((localStorage.getItem("theme") || system) === "dark" ? "light" : "dark");
}

function goToTab(name) {
  openTab(name);
  if (name === "view") showView(run);
}

function stepInTree(by) {
  const tree = { changes: changeTree, view: viewTree }[tab];
  tree?.element.focus();
  tree?.step(by);
}

const stepInRuns = (by) => choose(["", ...runs.map((each) => each.id)][runs.findIndex((each) => each.id === chosenId) + 1 + by]);

const KEYS = {
  j: () => stepInTree(1),
  k: () => stepInTree(-1),
  "[": () => stepInRuns(-1),
  "]": () => stepInRuns(1),
  ...Object.fromEntries(TABS.map((name, at) => [at + 1, () => goToTab(name)])),
  "/": () => (goToTab("changes"), byId("filter").focus(), byId("filter").select()),
  u: () => tab === "changes" && changeTree.selected && undo(changeTree.selected),
  U: () => undo(run?.top),
  t: toggleTheme,
  "?": () => byId("keys").showModal(),
};

addEventListener("keydown", (event) => {
  const isBusy = event.target.matches("input") || document.querySelector("dialog[open]");
  if (isBusy || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  KEYS[event.key]();
});
byId("tabs").onkeydown = ({ key }) => {
  const by = { ArrowRight: 1, ArrowLeft: TABS.length - 1 }[key];
  if (!by) return;
  goToTab(TABS[(TABS.indexOf(tab) + by) % TABS.length]);
  byId(`tab-${tab}`).focus();
};
for (const name of TABS) byId(`tab-${name}`).onclick = () => goToTab(name);
byId("theme").onclick = toggleTheme;
byId("show-keys").onclick = KEYS["?"];
byId("close-keys").onclick = () => byId("keys").close();
byId("trouble").onclick = () => (byId("trouble").hidden = true);
addEventListener("unhandledrejection", (event) => {
  report(event.reason);
  if (event.reason instanceof Failed) event.preventDefault();
});
addEventListener("hashchange", () => location.reload()); // a new link was pasted into this tab

const wanted = new URLSearchParams(location.hash.slice(1));
setTheme(localStorage.getItem("theme") ?? "");
await signIn();
chosenId = wanted.get("run") || undefined;
openTab(TABS.includes(wanted.get("tab")) ? wanted.get("tab") : "changes");
follow(true);
