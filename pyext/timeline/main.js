// Ties the mouse and the keys to the view.

const SNAP_PIXELS = 6;
const DRAG_PIXELS = 4;

const element = (id) => document.getElementById(id);
const data = JSON.parse(element("data").textContent);
const view = new View(data.start, data.end);
const chart = new Chart(data, view);
const consolePane = new ConsolePane(data.console, view);
const lanesPane = element("lanes-pane");
let chosen = null;
let drawIsDue = false;

function draw() {
  drawIsDue = false;
  view.width = lanesPane.clientWidth;
  chart.drawPlots(element("plots"), chosen);
  const height = lanesPane.clientHeight;
  element("lanes-extent").style.height = `${Math.max(chart.height, height)}px`;
  chart.drawLanes(element("lanes"), lanesPane.scrollTop, height, chosen);
  consolePane.draw(chosen);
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

// A target is a time to go to, with some lines that tell of it.

function changeTarget(track, number) {
  const time = track.times[number];
  const [by, place, cr3, before, after] = track.kinds[track.kindNumbers[number]];
  const flips = track.lanes.flatMap(({ name, flips }) => {
    const sign = flips.includes(number) ? "+" : flips.includes(~number) ? "-" : "";
    return sign ? [sign + name] : [];
  });
  const lines = [`time ${time}: ${flips.join(" ")} by ${by}`, `at ${place}`];
  return { time, lines: [...lines, `${before} \u2192 ${after}`, `under CR3 ${cr3}`] };
}

function lineTarget(number) {
  const time = data.console.times[number];
  return { time, lines: [`time ${time}`, data.console.lines[number]] };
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
    if (at >= 0) return changeTarget(lane.track, lane.changeAt(at));
  } else if (event.offsetY >= PLOTS.console) {
    const at = snapped(data.console.times);
    if (at >= 0) return lineTarget(at);
  } else {
    const counts = chart.windows.findLast(({ start }) => start <= time);
    if (counts) lines.push(`${counts.accessed} pages accessed, ${counts.dirtied} dirtied`);
  }
  return { time, lines };
}

async function choose({ time, lines }) {
  chosen = time;
  element("command").value = `seek ${time}`;
  element("details").textContent = lines.join("   ");
  element("copied").textContent = "";
  redraw();
  try {
    await navigator.clipboard.writeText(element("command").value);
    element("copied").textContent = "copied";
  } catch {
    // A page that came over plain HTTP has no clipboard.
    element("command").select();
    element("copied").textContent = "press Ctrl-C to copy";
  }
}

function showTip(event) {
  const tip = element("tip");
  tip.textContent = targetUnder(event).lines.join("\n");
  tip.hidden = event.offsetX < LABEL_WIDTH - SNAP_PIXELS;
  tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth), 0)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight)}px`;
}

function chooseNeighbour(forwards) {
  const from = chosen ?? (forwards ? view.start - 1 : view.end + 1);
  const neighbours = data.tracks
    .map((track) => [track, forwards ? firstFrom(track.times, from + 1) : firstFrom(track.times, from) - 1])
    .filter(([track, number]) => number in track.times)
    .sort(([a, m], [b, n]) => Math.abs(a.times[m] - from) - Math.abs(b.times[n] - from));
  if (!neighbours.length) return;
  const [track, number] = neighbours[0];
  choose(changeTarget(track, number));
  if (!view.holds(chosen)) view.pan(chosen - view.start - view.span / 2);
  const { top } = chart.rows.find((row) => row.track === track);
  const bottom = top + TITLE_HEIGHT + track.lanes.length * LANE_HEIGHT;
  lanesPane.scrollTop = Math.min(Math.max(lanesPane.scrollTop, bottom - lanesPane.clientHeight), top);
}

function fit() {
  const ends = data.tracks.filter(({ times }) => times.length).map(({ times }) => [times[0], times.at(-1)]);
  const first = ends.reduce((least, [time]) => Math.min(least, time), data.end);
  const last = ends.reduce((most, [, time]) => Math.max(most, time), 0);
  const margin = (last - first) / 25;
  if (ends.length) view.show(first - margin, last + margin);
}

const centre = () => (chosen !== null && view.holds(chosen) ? chosen : view.start + view.span / 2);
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

for (const canvas of [element("plots"), element("lanes")]) {
  let press = null;
  canvas.addEventListener("pointerdown", (event) => {
    press = { x: event.clientX, start: view.start, dragged: false };
    canvas.setPointerCapture(event.pointerId);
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
    consolePane.scrollTo(chosen);
  });
  canvas.addEventListener("pointerleave", () => (element("tip").hidden = true));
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
  choose(lineTarget(Number(target.dataset.line)));
  if (!view.holds(chosen)) view.pan(chosen - view.start - view.span / 2);
});
consolePane.pane.addEventListener("scroll", redraw);
lanesPane.addEventListener("scroll", redraw);
new ResizeObserver(redraw).observe(lanesPane);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

fit();
draw();
viewMoved();
