// Labels are users' text: they are only ever set as textContent or as the value of an attribute.

const MORE_ROWS = 500, PRINTED_ROWS = 1000, CHOICE = "#state=";
const states = JSON.parse(document.getElementById("labels").textContent).map(([key, name]) => ({ key, name }));
const byText = new Intl.Collator(undefined, { numeric: true }).compare;
const whole = (number) => number.toLocaleString("en");
const asNumber = (cell) => (typeof cell === "string" ? Number(cell.replace("inf", "Infinity")) : (cell ?? NaN));
const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const addressOf = (place) => CHOICE + encodeURIComponent(states[place].key);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// A composite label or a path may wrap between its parts.
const breakable = (text) => text.split(/(?=[|/])/).flatMap((part) => [make("wbr"), part]).slice(1);

// Tables

class Table {
  constructor(root) {
    const [head, ...rows] = JSON.parse(root.querySelector("script").textContent);
    Object.assign(this, head, { root, limit: head.first, state: null });
    const texts = head.fields.length;
    this.rows = rows.map((cells) => ({ cells: cells.slice(0, texts), texts: cells.slice(texts, -1), tag: cells.at(-1) }));
    this.body = root.querySelector("tbody");
    this.search = root.querySelector("input");
    this.more = root.querySelector(".more");
    this.search?.addEventListener("input", () => this.show(this.first));
    this.more.addEventListener("click", () => this.showMore());
    root.querySelector(".download").addEventListener("click", () => this.download());
    for (const heading of root.querySelectorAll("th[data-column]")) {
      heading.addEventListener("click", () => this.sortBy(heading));
    }
  }

  cell(row, field) {
    return row.cells[this.fields.indexOf(field)];
  }

  // The place of the state that a column names in a row, or null.
  stateIn(row, at) {
    return this.columns[at].kind === "state" ? row.cells[this.columns[at].field] : null;
  }

  text(row, at) {
    return states[this.stateIn(row, at)]?.name ?? row.texts[at];
  }

  // The rows of the chosen state, if the table follows one, that hold every word of the search.
  matches() {
    const wanted = folded(this.search?.value ?? "").split(/\s+/).filter(Boolean);
    const wordsOf = (row) => (row.words ??= folded([
      row.tag,
      ...this.columns.flatMap(({ kind }, at) =>
        kind === "state" || kind === "text" ? [this.text(row, at), states[this.stateIn(row, at)]?.key] : []),
    ].join(" ")));
    return this.rows.filter((row) =>
      (this.state === null || this.cell(row, "state") === this.state) && wanted.every((word) => wordsOf(row).includes(word)));
  }

  show(limit = this.limit) {
    const isNothing = (row) => this.cell(row, "kind") === "smoothing" && !/[1-9]/.test(row.texts.at(-1));
    const matches = this.matches().filter((row) => !isNothing(row));
    const shown = matches.slice(0, limit), focused = document.activeElement;
    this.limit = limit;
    this.body.replaceChildren(...shown.map((row) => (row.element ??= this.draw(row))));
    if (this.body.contains(focused)) focused.focus({ preventScroll: true });
    const rest = matches.length - shown.length, searched = this.search?.value.trim();
    this.more.hidden = !rest;
    this.more.textContent = rest > MORE_ROWS ? `Show ${MORE_ROWS} more` : "Show all";
    this.root.querySelector("output").value = searched
      ? `${whole(shown.length)} of ${whole(matches.length)} that match “${searched}”`
      : rest ? `${whole(shown.length)} of ${whole(matches.length)} shown` : "";
    return matches.length;
  }

  showMore() {
    const before = this.body.rows.length;
    this.show(this.limit + MORE_ROWS);
    if (this.search) this.search.hidden = false;
    const row = this.body.rows[before]; // the button may be gone now
    (row.querySelector("a") ?? Object.assign(row, { tabIndex: -1 })).focus({ preventScroll: true });
  }

  draw(row) {
    const element = make("tr", { className: this.cell(row, "status") ?? this.cell(row, "kind") ?? "" });
    this.columns.forEach(({ kind, field }, at) => {
      if (kind === "detail") return;
      const place = this.stateIn(row, at), text = this.text(row, at);
      const content = place === null ? text : make("a", { href: addressOf(place) }, ...breakable(text));
      const className = this.fields[field] === this.plot?.field ? `${kind} strong` : kind;
      element.append(make("td", { className }, content));
    });
    if (row.tag) element.cells[0].append(" ", make("span", { className: "tag" }, row.tag));
    if (this.plot) element.querySelector(".number").before(make("td", { className: "plot" }, this.marks(row)));
    return element;
  }

  marks(row) {
    const { field, mark, axis: [lowest, highest] } = this.plot;
    const share = (figure) => (highest > lowest ? Math.min(1, Math.max(0, (figure - lowest) / (highest - lowest))) : 0.5);
    const [value, low, high] = [field, "low", "high"].map((name) => asNumber(this.cell(row, name)));
    const spans = mark === "bar" ? { bar: [Math.min(0, value), Math.max(0, value)] } : { range: [low, high], dot: [value, value] };
    if (lowest < 0 && highest > 0) spans.zero = [0, 0];
    const track = make("div", { ariaHidden: "true" });
    for (const [className, [from, to]] of Object.entries(spans)) {
      const style = `left: ${100 * share(from)}%; width: ${100 * (share(to) - share(from))}%`;
      if (from <= to) track.append(make("i", { className, style }));
    }
    return track;
  }

  sortBy(heading) {
    const at = Number(heading.dataset.column), { field, kind } = this.columns[at];
    const ascending = heading.ariaSort ? heading.ariaSort === "descending" : kind !== "number";
    const sign = ascending ? 1 : -1;
    const byNumber = (a, b) => (isNaN(a) || isNaN(b) ? isNaN(a) - isNaN(b) : sign * ((a > b) - (a < b)));
    this.rows.sort((a, b) => kind === "number"
      ? byNumber(asNumber(a.cells[field]), asNumber(b.cells[field]))
      : sign * byText(this.text(a, at), this.text(b, at)));
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = ascending ? "ascending" : "descending";
    this.show();
  }

  download() {
    const isState = this.fields.map((field) => this.stateFields.includes(field));
    const rows = this.matches().map(({ cells }) => cells.map((cell, at) => (isState[at] ? states[cell]?.key : cell)));
    const lines = [this.fields, ...rows].map((cells) => `${cells.map(asCsv).join(",")}\r\n`);
    const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" })); // Excel needs the mark
    make("a", { href, download: `${this.root.id}.csv` }).click();
  }
}

// As in `rlpe_offline.spreadsheet`, text that a spreadsheet would take for a formula gets a leading '.
function asCsv(cell) {
  if (typeof cell !== "string") return cell ?? "";
  const isFormula = /^'*(\s*[=+\-@]|[\t\r])/.test(cell) && !/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(cell);
  return `"${isFormula ? "'" : ""}${cell.replaceAll('"', '""')}"`;
}

const tablesIn = (selector) => [...document.querySelectorAll(`${selector} .table`)].map((root) => new Table(root));
const tables = tablesIn("main"), ofState = tablesIn("dialog");
const values = tables.find(({ root }) => root.id === "values");
tables.forEach((table) => table.show());

// The chosen state. The address is the one record of it, so that links, Back and reloading all work.

const dialog = document.querySelector("dialog"), title = dialog.querySelector("h2");
let opener = null;

function showChoice() {
  const key = location.hash.startsWith(CHOICE) ? new URLSearchParams(location.hash.slice(1)).get("state") : null;
  if (key === null) return dialog.close();
  const place = states.findIndex((state) => state.key === key);
  const row = values.rows.find((row) => values.cell(row, "state") === place);
  const status = row ? values.cell(row, "status") : "absent";
  title.textContent = states[place]?.name ?? key;
  for (const note of dialog.querySelectorAll("[data-status]")) note.hidden = note.dataset.status !== status;
  for (const figure of dialog.querySelectorAll("dd")) {
    figure.textContent = row?.texts[figure.dataset.column] ?? "";
    figure.parentElement.hidden = !figure.textContent;
  }
  for (const table of ofState) {
    table.state = place;
    table.root.hidden = !table.show(table.first);
  }
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
  title.focus();
}

addEventListener("hashchange", showChoice);
dialog.addEventListener("close", () => {
  if (dialog.open) return; // another state was chosen before this event came
  if (location.hash.startsWith(CHOICE)) history.pushState(null, "", location.href.split("#")[0]);
  (opener?.isConnected ? opener : document.getElementById("states")).focus({ preventScroll: Boolean(opener) });
});
dialog.querySelector(".close").addEventListener("click", () => dialog.close());
document.addEventListener("click", ({ target }) => {
  if (target === dialog) return dialog.close(); // its backdrop
  const own = target.closest("a"), link = own ?? target.closest("tbody tr")?.querySelector("a");
  if (!link?.getAttribute("href")?.startsWith(CHOICE)) return;
  if (!dialog.contains(link)) opener = link;
  if (!own && getSelection().isCollapsed) link.click();
});
showChoice();

// The graph and the map

for (const link of document.querySelectorAll("a[data-state]")) {
  link.setAttribute("href", addressOf(link.dataset.state));
  link.ariaLabel = `${states[link.dataset.state].name}: ${link.dataset.figure}`;
  if (link.closest(".map")) link.title = link.ariaLabel;
}

for (const graph of document.querySelectorAll(".graph svg")) {
  const pickOut = (box) => graph.querySelectorAll(".arrow").forEach((arrow) =>
    arrow.classList.toggle("faded", Boolean(box) && !arrow.dataset.boxes.split(" ").includes(box)));
  for (const kind of ["pointerover", "focusin"]) {
    graph.parentElement.addEventListener(kind, ({ target }) => pickOut(target.closest("a")?.dataset.box));
  }
  for (const kind of ["pointerleave", "focusout"]) graph.parentElement.addEventListener(kind, () => pickOut(null));
}

// Paper cannot be clicked, so everything is unfolded for it.

addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open])");
  const limits = new Map([...tables, ...ofState].map((table) => [table, table.limit]));
  closed.forEach((details) => (details.open = true));
  limits.forEach((limit, table) => table.show(Math.max(limit, PRINTED_ROWS)));
  addEventListener("afterprint", () => {
    closed.forEach((details) => (details.open = false));
    limits.forEach((limit, table) => table.show(limit));
  }, { once: true });
});

document.body.dataset.drawn = "";
