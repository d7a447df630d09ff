{
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const clamp = (value, most) => Math.max(0, Math.min(most, value));
let scrolledAt = -Infinity, wheeledAt = -Infinity;
addEventListener("wheel", event => wheeledAt = event.timeStamp, {passive: true});
addEventListener("scroll", event => scrolledAt = event.timeStamp, {passive: true});

// A switch holds for every viewer of the page.
const flip = (name, on) => {
  for (const box of all(`[data-switch=${name}]`)) box.checked = on;
  document.body.classList.toggle(`${name}-on`, on);
  document.body.classList.toggle(`${name}-off`, !on);
};

function setUpVisit(element, viewer) {
  const bscans = all(".lens .bscan", element), part = selector => element.querySelector(selector);
  const [slider, frame, lens] = ["[type=range]", ".frame", ".lens"].map(part);
  // From shares along a B-scan and across the B-scans, to mm on the maps of all visits.
  const field = element.dataset.field ? new DOMMatrix(element.dataset.field) : null;
  let along = field ? field.inverse().transformPoint({x: 0, y: 0}).x : 0.5;

  function show(index) {
    slider.value = index = clamp(index, bscans.length - 1);
    bscans.forEach((bscan, place) => bscan.hidden = place !== index);
    const {number, across} = bscans[index].dataset;
    part("output").value = slider.ariaValueText = number;
    part(".caret").hidden = !field;
    if (!field) return;
    part(".caret").style.left = `${100 * along}%`;
    const [start, spot, end] = [0, along, 1].map(x => field.transformPoint({x, y: across}));
    const set = (selector, values) => all(selector, element).forEach(shape => {
      for (const name in values) shape.setAttribute(name, values[name]);
    });
    set(".cut", {x1: start.x, y1: start.y, x2: end.x, y2: end.y});
    set(".spot", {cx: spot.x, cy: spot.y});
    return spot;
  }
  const choose = index => viewer.place = show(index);
  // `viewer.place` stays as it is, so that going from visit to visit and back never drifts.
  function goTo(place) {
    if (!field || !place) return show(slider.valueAsNumber);
    const {x, y} = field.inverse().transformPoint(place);
    const gaps = bscans.map(bscan => Math.abs(bscan.dataset.across - y));
    along = clamp(x, 1);
    return show(gaps.indexOf(Math.min(...gaps)));
  }
  const indexOf = number => bscans.findIndex(bscan => +bscan.dataset.number === +number);
  const step = count => choose(slider.valueAsNumber + count);

  slider.oninput = () => step(0);
  for (const button of all("[data-step]", element)) button.onclick = () => step(+button.dataset.step);
  for (const link of all("[data-bscan]", element)) {
    const index = indexOf(link.dataset.bscan);
    link.hidden = index < 0;
    link.onclick = () => { choose(index); frame.scrollIntoView({block: "nearest"}); };
    if (link.matches(".still") && index >= 0) link.prepend(Object.assign(bscans[index].cloneNode(true), {hidden: false}));
  }
  for (const map of all(".map svg", element)) {
    map.onclick = event => {
      goTo(viewer.place = new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse()));
    };
    // A finger that moves is scrolling the page, so only a tap or the mouse chooses a B-scan.
    map.onpointermove = event => event.pointerType === "mouse" && event.buttons && map.onclick(event);
  }
  const share = event => {
    const box = frame.getBoundingClientRect();
    return [clamp((event.clientX - box.left) / box.width, 1), clamp((event.clientY - box.top) / box.height, 1)];
  };
  frame.onpointermove = event => lens.style.transformOrigin = share(event).map(x => `${100 * x}%`).join(" ");
  frame.onclick = event => { [along] = share(event); step(0); };
  frame.ondblclick = () => flip("zoom", !document.body.matches(".zoom-on"));

  let turned = 0, steppedAt = -Infinity;
  frame.addEventListener("wheel", event => {
    const way = Math.sign(event.deltaY), atEnd = !bscans[slider.valueAsNumber + way];
    // A reader who is scrolling past is not caught, and one who runs into the last B-scan not thrown out.
    const stepping = event.timeStamp - steppedAt < 400;
    const passing = event.timeStamp - Math.min(scrolledAt, wheeledAt) < 300;
    if (event.ctrlKey || !way || (!stepping && (atEnd || passing))) return;
    event.preventDefault();
    steppedAt = event.timeStamp;
    // A touchpad sends many small turns where a wheel sends one.
    turned += event.deltaMode ? 30 * way : event.deltaY;
    if (Math.abs(turned) >= 30) { step(way); turned = 0; }
  }, {passive: false});

  const ends = [bscans[0], bscans.at(-1)].map(bscan => field?.transformPoint({x: 0, y: bscan.dataset.across}).y);
  show(slider.valueAsNumber);
  return {element, goTo, step, showBscan: number => choose(indexOf(number)), up: ends[1] > ends[0] + 1 ? -1 : 1};
}

window.setUpViewer = viewer => {
  const visits = all(".visit", viewer).map(element => setUpVisit(element, viewer));
  const tabs = all("[data-visit]", viewer);
  for (const box of all("[data-switch]", viewer)) {
    box.checked = document.body.matches(`.${box.dataset.switch}-on${box.defaultChecked ? `, :not(.${box.dataset.switch}-off)` : ""}`);
    box.onchange = () => flip(box.dataset.switch, box.checked);
  }
  let current = visits.findIndex(visit => !visit.element.hidden);
  viewer.showVisit = index => {
    current = (index + visits.length) % visits.length;
    visits.forEach((visit, place) => visit.element.hidden = place !== current);
    tabs.forEach((tab, place) => tab.setAttribute("aria-pressed", place === current));
    const spot = visits[current].goTo(viewer.place);
    viewer.place ??= spot;
    viewer.dispatchEvent(new CustomEvent("visit", {detail: current, bubbles: true}));
  };
  viewer.showBscan = number => visits[current].showBscan(number);
  viewer.press = (key, engaged) => {
    const {step, up} = visits[current];
    // Unless the reader is at work in this viewer, these keys scroll the page.
    const scrolling = engaged ? {ArrowUp: up, ArrowDown: -up, Home: -Infinity, End: Infinity} : {};
    const count = {ArrowLeft: -1, ArrowRight: 1, ...scrolling}[key];
    const box = all("[data-switch]", viewer).find(box => box.dataset.key === key.toLowerCase());
    if (count) step(count);
    else if (box) flip(box.dataset.switch, !box.checked);
    else if (key.toLowerCase() === "v") viewer.showVisit(current + (key === "v" ? 1 : -1));
    else return false;
    return true;
  };
  tabs.forEach((tab, index) => tab.onclick = () => viewer.showVisit(index));
  viewer.showVisit(current);
};
all(".viewer").forEach(setUpViewer);

// Keys go to the viewer under the pointer or with the focus, or else to the one most in sight.
addEventListener("keydown", event => {
  const typing = event.target.matches("textarea, select, input:not(.viewer [type=range], [type=checkbox])");
  if (typing || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  const inSight = viewer => {
    const box = viewer.querySelector(".visit:not([hidden]) .desk").getBoundingClientRect();
    return clamp(box.bottom, innerHeight) - clamp(box.top, innerHeight);
  };
  const seen = all(".viewer").filter(inSight).sort((a, b) => inSight(b) - inSight(a));
  const engaged = seen.find(viewer => viewer.querySelector(".desk:hover")) ?? seen.find(viewer => viewer.contains(event.target));
  if ((engaged ?? seen[0])?.press(event.key, engaged)) event.preventDefault();
});
}
