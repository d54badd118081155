// Ties the mouse and the keys to the view.

const SNAP_PIXELS = 6;
const DRAG_PIXELS = 4;
const TIP_GAP = 14;

const element = (id) => document.getElementById(id);
const data = JSON.parse(element("data").textContent);
const view = new View(data.start, data.end);
const chart = new Chart(data, view);
const consolePane = new ConsolePane(data.console, view);
const screenPane = new ScreenPane(data.screens);
const lanesPane = element("lanes-pane");
// The target that was chosen last.
let chosen = null;
// The time under the mouse.
let hovered = null;
let drawIsDue = false;

function draw() {
  const time = chosen?.time ?? null;
  drawIsDue = false;
  view.width = lanesPane.clientWidth;
  chart.drawPlots(element("plots"), time);
  const height = lanesPane.clientHeight;
  element("lanes-extent").style.height = `${Math.max(chart.height, height)}px`;
  chart.drawLanes(element("lanes"), lanesPane.scrollTop, height, time);
  consolePane.draw(time);
  hover(hovered);
}

function redraw() {
  if (!drawIsDue) requestAnimationFrame(draw);
  drawIsDue = true;
}

function viewMoved() {
  consolePane.scrollTo(centre());
  element("tip").hidden = true;
  redraw();
}

function targetUnder(event) {
  const exact = view.timeAt(event.offsetX);
  const time = Math.min(Math.max(Math.round(exact), data.start), data.end);
  const snapped = (times) => {
    const at = nearest(times, exact);
    return Math.abs(view.x(times[at]) - event.offsetX) <= SNAP_PIXELS ? at : -1;
  };
  const lines = [`time ${time}`];
  if (event.target === element("lanes")) {
    const lane = chart.rowAt(event.offsetY + lanesPane.scrollTop)?.lane;
    const at = lane ? snapped(lane.times) : -1;
    if (at >= 0) return markTarget(lane, at, view);
  } else if (event.offsetY >= PLOTS.console) {
    const at = snapped(data.console.times);
    if (at >= 0) return lineTarget(data, at);
  } else {
    const counts = chart.windows.findLast(({ start }) => start <= time);
    if (counts) lines.push(`${counts.accessed} pages accessed, ${counts.dirtied} dirtied`);
  }
  return { time, lines };
}

async function copyCommand() {
  element("copied").textContent = "";
  try {
    await navigator.clipboard.writeText(element("command").value);
    element("copied").textContent = "copied";
  } catch {
    // A page that came over plain HTTP has only the older way to the clipboard.
    element("command").select();
    element("copied").textContent = document.execCommand("copy") ? "copied" : "press Ctrl-C to copy";
  }
}

function choose(target) {
  chosen = target;
  hovered = null;
  element("command").value = `seek ${target.time}`;
  const spans = target.lines.map((textContent) => Object.assign(document.createElement("span"), { textContent }));
  element("details").replaceChildren(...spans);
  if (target.zoomTo) view.frame(...target.zoomTo, 1 / 8);
  element("tip").hidden = true;
  redraw();
  copyCommand();
}

function hover(time) {
  hovered = time;
  screenPane.draw(hovered ?? chosen?.time ?? data.end);
}

function showTip(event) {
  const tip = element("tip");
  const target = targetUnder(event);
  tip.textContent = (target.tip ?? target.lines).join("\n");
  tip.hidden = event.offsetX < LABEL_WIDTH - SNAP_PIXELS;
  hover(tip.hidden ? null : target.time);
  const { width, height } = tip.getBoundingClientRect();
  const below = event.clientY + TIP_GAP;
  tip.style.left = `${Math.max(Math.min(event.clientX + TIP_GAP, innerWidth - width - 4), 0)}px`;
  tip.style.top = `${below + height <= innerHeight ? below : Math.max(event.clientY - TIP_GAP - height, 0)}px`;
}

const chosenIsInView = () => chosen !== null && view.holds(chosen.time);
const centre = () => (chosenIsInView() ? chosen.time : view.start + view.span / 2);

/** A choice that the view has left behind does not count, and the view keeps its scale. */
function chooseNeighbour(forwards) {
  const from = chosenIsInView() ? chosen : { time: forwards ? view.start : view.end };
  const target = neighbourOf(data.tracks, from, forwards);
  if (!target) return;
  choose(target);
  if (!chosenIsInView()) view.pan(target.time - centre());
  const { top } = chart.rows.find((row) => row.track === target.track);
  const bottom = top + TITLE_HEIGHT + target.track.lanes.length * LANE_HEIGHT;
  lanesPane.scrollTop = Math.min(Math.max(lanesPane.scrollTop, bottom - lanesPane.clientHeight), top);
}

/** With nothing chosen yet, it takes the view's first change, or else its middle. */
function copyChosen() {
  if (chosen) return copyCommand();
  const first = neighbourOf(data.tracks, { time: view.start }, true);
  const time = Math.round(centre());
  choose(first && view.holds(first.time) ? first : { time, lines: [`time ${time}`] });
}

function fit() {
  const ends = data.tracks.filter(({ times }) => times.length).map(({ times }) => [times[0], times.at(-1)]);
  const first = ends.reduce((least, [time]) => Math.min(least, time), data.end);
  const last = ends.reduce((most, [, time]) => Math.max(most, time), 0);
  if (ends.length) view.frame(first, last, 1 / 25);
}

const ACTIONS = [
  { button: "previous", keys: ["p"], act: () => chooseNeighbour(false) },
  { button: "next", keys: ["n"], act: () => chooseNeighbour(true) },
  { button: "zoom-in", keys: ["+", "="], act: () => view.zoom(1 / 2, centre()) },
  { button: "zoom-out", keys: ["-"], act: () => view.zoom(2, centre()) },
  { button: "fit", keys: ["f"], act: fit },
  { button: "all", keys: ["a"], act: () => view.show(data.start, data.end) },
  { keys: ["ArrowLeft"], act: () => view.pan(-view.span / 8) },
  { keys: ["ArrowRight"], act: () => view.pan(view.span / 8) },
];

for (const { button, keys, act } of ACTIONS) {
  const run = () => {
    act();
    viewMoved();
  };
  element(button)?.addEventListener("click", run);
  addEventListener("keydown", (event) => {
    if (keys.includes(event.key) && !(event.ctrlKey || event.metaKey || event.altKey)) run();
  });
}

// Once the console has the focus, the browser scrolls that with these keys.
addEventListener("keydown", (event) => {
  const page = lanesPane.clientHeight - LANE_HEIGHT;
  const pixels = { ArrowUp: -2 * LANE_HEIGHT, ArrowDown: 2 * LANE_HEIGHT, PageUp: -page, PageDown: page }[event.key];
  if (!pixels || event.target === consolePane.pane) return;
  event.preventDefault();
  lanesPane.scrollTop += pixels;
});

for (const id of ["copy", "command"]) element(id).addEventListener("click", copyChosen);

for (const canvas of [element("plots"), element("lanes")]) {
  let press = null;
  canvas.addEventListener("pointerdown", (event) => {
    press = { x: event.clientX, start: view.start, dragged: false };
    canvas.setPointerCapture(event.pointerId);
    lanesPane.focus({ preventScroll: true });
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!press || !event.buttons) return showTip(event);
    press.dragged ||= Math.abs(event.clientX - press.x) > DRAG_PIXELS;
    if (press.dragged) {
      view.pan(press.start - view.start - (event.clientX - press.x) * view.stepsPerPixel);
      viewMoved();
    }
  });
  canvas.addEventListener("click", (event) => {
    if (press?.dragged || event.offsetX < LABEL_WIDTH - SNAP_PIXELS) return;
    choose(targetUnder(event));
    consolePane.scrollTo(chosen.time);
  });
  canvas.addEventListener("pointerleave", () => {
    element("tip").hidden = true;
    hover(null);
  });
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    if (event.shiftKey) {
      lanesPane.scrollTop += event.deltaY || event.deltaX;
      return;
    }
    view.zoom(2 ** (event.deltaY / 200), Math.max(view.timeAt(event.offsetX), view.start));
    view.pan(event.deltaX * view.stepsPerPixel);
    viewMoved();
  });
}

consolePane.list.addEventListener("click", ({ target }) => {
  if (!target.dataset.line) return;
  choose(lineTarget(data, Number(target.dataset.line)));
});
consolePane.pane.addEventListener("scroll", redraw);
lanesPane.addEventListener("scroll", redraw);
new ResizeObserver(redraw).observe(lanesPane);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

fit();
draw();
viewMoved();
