// The dialog that says what an undo would do, asks, and does it.

import { call } from "./api.js";
import { below, byId, counted, fill, h, number, toast } from "./dom.js";

const dialog = byId("undo");

function listed({ first, count }, row) {
  const more = count - first.length;
  return h("ul.steps", { tabIndex: 0 }, first.map(row), more > 0 && h("li.dim", `and ${number(more)} more`));
}

const steps = (list) => listed(list, ([verb, name]) => h("li", h("span.verb", verb), h("code", name)));
const damage = (outcome) => outcome.damage.map((each) => h("p.caution", each));
const left = (list) => listed(list, ([name, why]) => h("li", h("code", name), h("span.dim", why)));

function show(title, body, ...buttons) {
  const close = h("button", { onclick: () => dialog.close() }, buttons.some(Boolean) ? "Cancel" : "Close");
  fill(dialog, h("h2", { id: "undo-title" }, title), body, h("footer", close, buttons));
  if (!dialog.open) dialog.showModal();
  close.focus();
}

async function carryOut(request, title) {
  const progress = h("p", { role: "status" }, "Undoing…");
  fill(dialog, h("h2", { id: "undo-title" }, title), progress, h("progress"));
  const asking = setInterval(async () => fill(progress, (await call("progress")).text || "Undoing…"), 300);
  const outcome = await call("undo", { ...request, dryRun: false }).finally(() => clearInterval(asking));
  const done = `Undid ${counted(outcome.steps.count, "change")}.`;
  const remains = [damage(outcome), outcome.left.count > 0 && [h("p", "These were left alone:"), left(outcome.left)]];
  if (outcome.left.count || outcome.damage.length) return show(done, remains);
  dialog.close();
  toast(`${done} The undo is in the list of runs, and can itself be undone.`);
}

let turn = 0;
export async function askToUndo(run, path, afterwards, force = false) {
  const request = { run: run.id, paths: path === run.top ? [] : [path], force };
  const title = path === run.top ? "Undo the whole run?" : `Undo ${below(run.top, path)}?`;
  const failed = (error) => show("The undo has failed", h("p", error.message));
  const mine = ++turn;
  show(title, [h("p", "Working out what that would do…"), h("progress")]);
  const plan = await call("undo", { ...request, dryRun: true }).catch(failed);
  if (!plan || !dialog.open || mine !== turn) return;
  if (!plan.steps.count && !plan.left.count) return show("Nothing to undo", h("p", "It is already as it was before the run."));
  const overwrite = h("input", { type: "checkbox", checked: force, onchange: () => askToUndo(run, path, afterwards, !force) });
  const confirm = () => carryOut(request, title).catch(failed).finally(afterwards);
  show(
    title,
    [
      damage(plan),
      run.going && h("p.caution", "The run is still going, and may change these again."),
      plan.steps.count > 0 && steps(plan.steps),
      plan.left.count > 0 && [h("p.caution", `${counted(plan.left.count, "path")} will be left alone:`), left(plan.left)],
      (force || plan.left.count > 0) && h("label", overwrite, "Also take back what was changed after the run"),
    ],
    plan.steps.count > 0 && h("button.primary", { onclick: confirm }, `Undo ${counted(plan.steps.count, "change")}`),
  );
}
