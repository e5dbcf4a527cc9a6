// A tree for mouse and keyboard. The server sends only the rows that are visible.

import { draw, h } from "./dom.js";

const PAGE = 200;

export class Tree {
  constructor(element, { load, cells, onSelect = () => {} }) {
    Object.assign(this, { element, load, cells, onSelect });
    Object.assign(element, { role: "tree", tabIndex: 0, onkeydown: (event) => this.#onKey(event) });
    element.classList.add("tree");
    this.reset();
  }

  reset() {
    Object.assign(this, { rows: [], shown: {}, selected: null });
    draw(this.element, [], () => []);
  }

  async refresh() {
    const answer = await this.load(this.shown);
    if (!answer) return;
    this.rows = answer.rows;
    this.selected ??= this.rows[0]?.path;
    draw(this.element, this.rows, (rows) => rows.map((row, at) => this.#item(row, at)));
    this.#markSelected();
  }

  #item(row, at) {
    const twist = (event) => (event.stopPropagation(), this.#toggle(row));
    const item = h(
      "div.row",
      { role: "treeitem", id: `${this.element.id}-${at}`, ariaLevel: row.depth + 1, onclick: () => this.#click(row) },
      h("span.twisty", "shown" in row && { onclick: twist }),
      row.moreOf ? h("span.name.more", "Show more…") : this.cells(row),
    );
    if ("shown" in row) item.ariaExpanded = row.shown > 0;
    item.style.setProperty("--depth", Math.min(row.depth, 12));
    return item;
  }

  get #at() {
    return this.rows.findIndex((row) => row.path === this.selected);
  }

  #markSelected() {
    const at = this.#at;
    [...this.element.children].forEach((item, each) => (item.ariaSelected = each === at));
    this.element.setAttribute("aria-activedescendant", this.element.children[at]?.id ?? "");
  }

  select(path) {
    if (path === undefined || path === this.selected) return;
    this.selected = path;
    this.#markSelected();
    this.element.children[this.#at]?.scrollIntoView({ block: "nearest" });
    if (!this.rows[this.#at]?.moreOf) this.onSelect(path);
  }

  step(by) {
    this.select(this.rows[Math.max(0, Math.min(this.rows.length - 1, this.#at + by))]?.path);
  }

  #click(row) {
    if (row.moreOf || row.shown === 0 || row.path === this.selected) this.#toggle(row);
    if (!row.moreOf) this.select(row.path);
  }

  async #toggle(row) {
    const at = this.#at;
    if (row.moreOf) this.shown[row.moreOf] = row.next;
    else if ("shown" in row) this.shown[row.path] = row.shown ? 0 : PAGE;
    await this.refresh();
    if (row.moreOf && this.selected === row.path) this.select(this.rows[at]?.path);
  }

  #onKey(event) {
    const row = this.rows[this.#at] ?? this.rows[0];
    const above = () => this.rows.slice(0, this.#at).findLast((each) => each.depth < row.depth);
    const action = {
      ArrowDown: () => this.step(1),
      ArrowUp: () => this.step(-1),
      Home: () => this.step(-Infinity),
      End: () => this.step(Infinity),
      ArrowRight: () => (row.shown === 0 ? this.#toggle(row) : row.shown && this.step(1)),
      ArrowLeft: () => (row.shown ? this.#toggle(row) : this.select(above()?.path)),
      Enter: () => this.#toggle(row),
    }[event.key];
    if (!row || !action || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  }
}
