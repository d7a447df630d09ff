{
const one = (selector, within = document) => within.querySelector(selector);
const all = selector => [...document.querySelectorAll(selector)];
const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const day = date => `${+date.slice(8)} ${MONTHS[date.slice(5, 7) - 1]} ${date.slice(0, 4)}`;

const {columns, eyes} = JSON.parse(one("#queue").textContent);
const queue = eyes.filter(eye => !eye.disagreement), doubted = eyes.filter(eye => eye.disagreement);

// A decision is stored under its eye's key, so it outlasts a new version of the page too.
const STORE = "amdprog-queue-1 ", memory = new Map();
const idOf = eye => `${eye.row.key || eye.table_row} ${eye.row.eye}`;
const POSITION = `position ${idOf(eyes[0])} ${eyes.length}`;
function recall(name) {
  if (memory.has(name)) return memory.get(name);
  try { return JSON.parse(localStorage.getItem(STORE + name)); } catch { return null; }
}
function remember(name, value) {
  try {
    if (value === null) localStorage.removeItem(STORE + name);
    else localStorage.setItem(STORE + name, JSON.stringify(value));
  } catch {
    memory.set(name, value);
    one("#no-storage").hidden = false;
  }
}
const decisionOf = eye => eye.disagreement ? null : recall(idOf(eye));
const isOpen = eye => !decisionOf(eye);

// The eye in view: its pictures, the visits in the two panes, and the line through them.
let eye, pictures, left, right, line, swapped = false, cameFrom = null;

const seen = () => eye.visits.map((_, n) => n).filter(n => pictures?.visits[n]);
// A refused scan is evidence only in an eye that has no other.
const usable = () => seen().some(n => !eye.visits[n].fault) ? seen().filter(n => !eye.visits[n].fault) : seen();
const before = visit => usable().findLast(n => n < visit) ?? null;

const converted = (last_graded, conversion_date) => ({kind: "converted", last_graded, conversion_date});
const unconverted = last_graded => ({kind: "none", last_graded, conversion_date: ""});
const CANNOT_TELL = {kind: "unsure", last_graded: "", conversion_date: ""};
// With no clear visit, an unreadable scan before the wet one must not count as dry.
const convertedAt = (clear, date) => converted(clear, clear ? date : eye.visits[0].date);
function suggestion() {
  const {last_clear, first_flagged} = eye.row;
  return first_flagged ? convertedAt(last_clear, first_flagged) : last_clear ? unconverted(last_clear) : CANNOT_TELL;
}
const movedHere = () => convertedAt(eye.visits[before(right)]?.date ?? "", eye.visits[right].date);
const isAway = () => pictures && eye.row.first_flagged && right !== pictures.right;
function words({kind, last_graded, conversion_date}) {
  if (kind === "unsure") return "cannot tell";
  if (kind === "none") return `no conversion up to ${day(last_graded)}`;
  return last_graded ? `converted by ${day(conversion_date)}` : "wet at its first scan";
}
const say = text => one("#status").textContent = text;

function open(next) {
  [eye, cameFrom] = [next, null];
  pictures = JSON.parse(one(`#pictures-${eyes.indexOf(eye)}`).textContent);
  ({left = null, right = null, start: line} = pictures ?? {});
  remember(POSITION, eyes.indexOf(eye));

  const list = eye.disagreement ? doubted : queue, {eye: side, note, last_clear} = eye.row;
  one("#name").textContent = `${eye.name}, ${side === "OD" ? "right" : "left"} eye (${side})`;
  one("#place").textContent = `${eye.disagreement ? "Second look" : "Eye"} ${list.indexOf(eye) + 1} of ${list.length}`;
  const {kind, conversion_date} = suggestion();
  const between = kind === "converted" && last_clear && `converted between ${day(last_clear)} and ${day(conversion_date)}`;
  const sure = ` (${Math.min(99, Math.round(100 * eye.probability))}% sure)`;
  one("#suggested").textContent = eye.disagreement ?? (kind === "unsure" ? "No suggestion." : `Suggested: ${between || words(suggestion())}${sure}.`);
  one("#note").textContent = eye.disagreement ? `See row ${eye.table_row} of the visits table.` : note;
  one("#note").classList.toggle("doubtful", eye.doubtful);

  one("#line").max = pictures ? pictures.count - 1 : 0;
  one("#ticks").setAttribute("viewBox", `0 0 ${one("#line").max || 1} 2`);
  one("#ticks").innerHTML = pictures ? [
    ...pictures.signs.map(n => `<rect class="signs" x="${n - .5}" width="1" height=".9"/>`),
    ...pictures.lines.map(n => `<rect x="${n - .06}" y="1.1" width=".12" height=".9"/>`),
  ].join("") : "";
  one("#visits").replaceChildren(...eye.visits.map((visit, n) => make(
    "button", {type: "button", title: visit.fault ?? "", onclick: () => showVisit(n)},
    make(pictures?.visits[n] ? "img" : "i", {alt: ""}), day(visit.date),
    make("small", {}, [visit.grade, roleOf(n)].filter(Boolean).join(" · ")),
  )));
  draw();
  count();
}

function roleOf(n) {
  const {date, fault} = eye.visits[n];
  if (date === eye.row.first_flagged) return "first flagged";
  return fault ? "refused" : date === eye.row.last_clear ? "last clear" : "";
}

// A visit may lack this line on the page. It then shows its nearest.
function bscanOf(n) {
  const bscans = pictures?.visits[n]?.bscans;
  if (!bscans) return null;
  const at = Object.keys(bscans).reduce((a, b) => Math.abs(b - line) < Math.abs(a - line) ? b : a);
  return {number: bscans[at][0], image: bscans[at][1], exact: +at === line};
}

function drawPane(pane, n) {
  const visit = eye.visits[n], bscan = bscanOf(n), shown = pictures?.visits[n];
  one(".date", pane).textContent = visit ? day(visit.date) : "\u00a0";
  one(".role", pane).textContent = visit ? `visit ${n + 1} of ${eye.visits.length}${roleOf(n) && ", "}${roleOf(n)}` : "";
  one(".number", pane).textContent = bscan ? `B-scan ${bscan.number} of ${shown.count}` : "";
  one("img", pane).hidden = !bscan;
  if (bscan) one("img", pane).src = bscan.image;
  one(".empty", pane).textContent = bscan ? "" : visit?.fault ?? (pictures ? "No earlier scan can be used." : "No scan can be shown.");
  const marks = bscan ? [
    visit.fault, !shown.aligned && "Not aligned, only centred on the fovea",
    !bscan.exact && "The nearest B-scan that this page has of this visit",
  ] : [];
  one(".marks", pane).replaceChildren(...marks.filter(Boolean).map(mark => make("b", {}, mark)));
  const scale = one(".scale", pane);
  scale.hidden = !bscan || shown.whole;
  for (const side of ["width", "height"]) scale.style.setProperty(`--${side}`, `${20000 / pictures?.[`${side}_um`]}%`);
}

function draw() {
  drawPane(one("#left"), swapped ? right : left);
  drawPane(one("#right"), swapped ? left : right);
  one("#line").value = line ?? 0;
  all("#visits button").forEach((button, n) => {
    button.classList.toggle("left", n === left);
    button.classList.toggle("right", n === right);
    button.classList.toggle("flagged", roleOf(n) === "first flagged");
    if (bscanOf(n)) one("img", button).src = bscanOf(n).image;
    if (n === right) one("#visits").scrollLeft = button.offsetLeft - one("#visits").offsetLeft - one("#visits").clientWidth / 2;
  });

  const decision = decisionOf(eye);
  one("#decide").hidden = Boolean(eye.disagreement);
  one("#confirm span").textContent = isAway() ? "Back to the suggestion" : `Confirm: ${words(suggestion())}`;
  one("#move").hidden = one("#none").hidden = !pictures;
  if (pictures) {
    const verb = eye.row.first_flagged ? "Move the date" : "Set a date";
    one("#move span").textContent = eye.row.first_flagged && !isAway() ? `${verb}, after ← or →` : `${verb}: ${words(movedHere())}`;
  }
  one("#undo").hidden = !decision;
  if (decision) one("#undo span").textContent = `Remove your decision: ${words(decision)}`;
}

const squares = queue.map((own, n) => make("button", {type: "button", title: `Eye ${n + 1}`, tabIndex: -1, onclick: () => jump(own)}));
one("#overview")?.append(...squares);
function count() {
  if (!queue.length) return;
  const decisions = queue.map(decisionOf), decided = decisions.filter(Boolean);
  squares.forEach((square, n) => {
    square.className = decisions[n]?.kind ?? "";
    square.ariaCurrent = queue[n] === eye;
  });
  const unsaved = decided.filter(decision => !decision.saved).length;
  const skipped = decisions.findLastIndex(Boolean) + 1 - decided.length;
  one("#save").classList.toggle("unsaved", unsaved > 0);
  one("#decided").textContent = `${decided.length} decided`;
  one("#progress").textContent = `${decided.length} of ${queue.length} eyes decided` +
    (unsaved ? `, ${unsaved} of them not yet saved.` : ".") +
    (skipped ? ` You skipped ${skipped}: go back to them, so that the sample stays random.` : "");
}

function showVisit(n) {
  if (!pictures?.visits[n]) return say(eye.visits[n]?.fault ?? "");
  [left, right] = [before(n), n];
  draw();
}
function stepVisit(way) {
  const next = way > 0 ? seen().find(n => n > right) : seen().findLast(n => n < right);
  // An eye that is not flagged opens on its first and its last visit.
  showVisit(next ?? right);
}
function showLine(wanted) {
  if (!pictures) return;
  line = pictures.lines.reduce((a, b) => Math.abs(b - wanted) < Math.abs(a - wanted) ? b : a);
  draw();
}
const stepLine = way => showLine(pictures?.lines[pictures.lines.indexOf(line) + way] ?? line);
function stepEye(way) {
  const order = [...queue, ...doubted];
  open(order[order.indexOf(eye) + way] ?? eye);
}
function jump(next) {
  open(next);
  scrollTo(0, 0);
}

function decide(decision) {
  if (eye.disagreement) return;
  const place = queue.indexOf(eye);
  remember(idOf(eye), decision);
  const next = queue.slice(place + 1).find(isOpen) ?? queue.find(isOpen);
  say(`Eye ${place + 1}: ${words(decision)}. ` + (next ? "Backspace goes back." : "Every eye is decided. Press S to save the table."));
  open(next ?? eye);
  cameFrom = next && queue[place];
}

function save() {
  if (!queue.length) return;
  // The apostrophe keeps a spreadsheet from taking a cell for a formula.
  const cell = text => `"${text.replace(/^[=+\-@\t\r']/, "'$&").replaceAll('"', '""')}"`;
  const rows = queue.map(own => {
    const {kind, last_graded = "", conversion_date = ""} = decisionOf(own) ?? {};
    const note = (kind === "unsure" ? "The grader cannot tell. " : "") + own.row.note;
    return columns.map(name => cell({...own.row, note, last_graded, conversion_date}[name]));
  });
  const text = [columns, ...rows].map(row => row.join(",") + "\r\n").join("");
  const time = new Date(Date.now() - 60000 * new Date().getTimezoneOffset()).toISOString();
  const download = `queue-${time.slice(0, 16).replace("T", "-").replace(":", "")}.csv`;
  make("a", {download, href: URL.createObjectURL(new Blob(["\ufeff", text], {type: "text/csv"}))}).click();
  for (const own of queue) if (decisionOf(own)) remember(idOf(own), {...decisionOf(own), saved: true});
  say(`Saved ${download}, with all your decisions on this page. Give it to amdprog index with --grades.`);
  count();
}

function swap(on) {
  swapped = on && left !== null;
  draw();
}
const STEPS = {
  ArrowLeft: () => stepVisit(-1), ArrowRight: () => stepVisit(1),
  ArrowUp: () => stepLine(1), ArrowDown: () => stepLine(-1),
  PageUp: () => stepEye(-1), PageDown: () => stepEye(1),
};
// A key that is held must not decide one eye after another.
const ONCE = {
  // After a look at other visits, it would be unclear which of them is confirmed.
  Enter: () => isAway() ? open(eye) : decide(suggestion()),
  m: () => pictures && decide(movedHere()),
  n: () => pictures && decide(unconverted(eye.visits[usable().at(-1)].date)),
  c: () => decide(CANNOT_TELL),
  Delete: () => { remember(idOf(eye), null); say(""); open(eye); },
  Backspace: () => cameFrom ? open(cameFrom) : stepEye(-1),
  f: () => swap(true),
  z: () => document.body.classList.toggle("zoom-on"),
  s: save,
};
const keyOf = event => event.key.length === 1 ? event.key.toLowerCase() : event.key;
addEventListener("keydown", event => {
  const key = keyOf(event), pressesFocused = key === "Enter" && event.target.matches("a, button");
  if (event.ctrlKey || event.metaKey || event.altKey || pressesFocused || !(STEPS[key] ?? ONCE[key])) return;
  event.preventDefault();
  if (STEPS[key]) STEPS[key]();
  else if (!event.repeat) ONCE[key]();
});
addEventListener("keyup", event => keyOf(event) === "f" && swap(false));
addEventListener("blur", () => swap(false));
// After a click, Enter confirms again, and does not press the same button.
addEventListener("click", event => event.detail && document.activeElement.blur());
addEventListener("storage", () => { draw(); count(); });

for (const button of all("[data-key]")) button.onclick = STEPS[button.dataset.key] ?? ONCE[button.dataset.key];
one("#flicker").onclick = () => swap(!swapped);
for (const link of all("[data-eye]")) link.onclick = () => { jump(eyes[link.dataset.eye]); return false; };
one("#line").oninput = event => showLine(event.target.valueAsNumber);
let turned = 0;
for (const frame of all(".frame")) {
  frame.ondblclick = ONCE.z;
  frame.onpointermove = event => {
    const box = frame.getBoundingClientRect();
    const origin = `${100 * (event.clientX - box.left) / box.width}% ${100 * (event.clientY - box.top) / box.height}%`;
    for (const lens of all(".lens")) lens.style.transformOrigin = origin;
  };
  frame.addEventListener("wheel", event => {
    if (event.ctrlKey) return;
    event.preventDefault();
    // A touchpad sends many small turns where a wheel sends one.
    turned += event.deltaMode ? 30 * event.deltaY : event.deltaY;
    if (Math.abs(turned) >= 30) { stepLine(-Math.sign(turned)); turned = 0; }
  }, {passive: false});
}

open(eyes[recall(POSITION)] ?? queue.find(isOpen) ?? queue[0] ?? eyes[0]);
}
