// Labels are users' text: they are only ever set as textContent, or handed to Vega as data.

const embedded = (id) => JSON.parse(document.getElementById(id).textContent);

// The table of states

const FIRST_ROWS = 25, MORE_ROWS = 200, STATE = 0, STATUS = 4;
const table = document.getElementById("state-table");
const search = document.getElementById("search");
const more = document.getElementById("more");
const headings = [...table.tHead.rows[0].cells];
const states = embedded("state-rows").map(([texts, keys]) => ({ texts, keys }));
const byText = new Intl.Collator(undefined, { numeric: true }).compare;
let limit = FIRST_ROWS;

function showStates() {
  const wanted = search.value.trim().toLowerCase();
  const matches = states.filter(
    ({ texts }) => texts[STATE].toLowerCase().includes(wanted) || texts[STATUS] === wanted,
  );
  table.tBodies[0].replaceChildren(...matches.slice(0, limit).map(tableRow));
  more.hidden = matches.length <= limit;
  const [shown, found] = [Math.min(limit, matches.length), matches.length].map((n) => n.toLocaleString("en"));
  document.getElementById("matches").value = matches.length ? `${shown} of ${found} shown` : "No state matches";
}

function tableRow({ texts }) {
  const row = document.createElement("tr");
  row.className = texts[STATUS];
  texts.forEach((text, column) => {
    Object.assign(row.insertCell(), { textContent: text, className: headings[column].className });
  });
  return row;
}

function sortBy(column) {
  const heading = headings[column], isText = heading.classList.contains("text");
  const order = heading.getAttribute("aria-sort");
  const ascending = order ? order === "descending" : isText;
  const sign = ascending ? 1 : -1;
  const byNumber = (a, b) => (a === null || b === null ? (a === null) - (b === null) : sign * Math.sign(a - b));
  states.sort((a, b) =>
    isText ? sign * byText(a.texts[column], b.texts[column]) : byNumber(a.keys[column], b.keys[column]),
  );
  headings.forEach((other) => other.removeAttribute("aria-sort"));
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  showStates();
}

headings.forEach((heading, column) => heading.addEventListener("click", () => sortBy(column)));
search.addEventListener("input", () => { limit = FIRST_ROWS; showStates(); });
more.addEventListener("click", () => { limit += MORE_ROWS; showStates(); });
showStates();

// The charts

const SMALLEST_SCALE = 0.7; // below this, text is hard to read, and scrolling is better
const views = new Map();

function stretch(spec, room) {
  Object.assign(spec, { width: room, autosize: { type: "fit-x", contains: "padding" } });
  const longest = Math.max(...Object.values(spec.datasets).flat().map((row) => row.name?.length ?? 0));
  if (room < 640 && longest * 7 > room * 0.3) { // a name then goes above its row, not beside it
    Object.assign(spec.config.style.name, { align: "left", dx: 0, dy: -14, limit: room - 16 });
    spec.height *= 1.6;
  }
}

async function draw(place) {
  const spec = embedded(place.id.replace("chart-", "spec-"));
  const room = place.clientWidth, stretches = place.classList.contains("stretch");
  if (stretches) stretch(spec, room);
  views.get(place)?.finalize();
  // With `ast`, Vega interprets its expressions, and so needs no eval.
  views.set(place, await vegaEmbed(place, spec, { renderer: "svg", actions: false, ast: true }));
  const svg = place.querySelector("svg");
  Object.assign(svg.style, {
    maxWidth: "100%", minWidth: `${svg.getAttribute("width") * SMALLEST_SCALE}px`, height: "auto",
  });
  place.classList.toggle("swipe", place.scrollWidth > place.clientWidth + 1);
  if (place.id === "chart-graph") place.scrollLeft = (place.scrollWidth - room) / 2;
}

async function drawAll() {
  for (const place of document.querySelectorAll(".chart")) {
    await new Promise((resume) => setTimeout(resume)); // lets the page paint and scroll between charts
    await draw(place);
  }
  document.body.dataset.drawn = document.body.clientWidth;
}

let drawing = drawAll();
addEventListener("resize", () => {
  drawing = drawing.then(() => Number(document.body.dataset.drawn) !== document.body.clientWidth && drawAll());
});
