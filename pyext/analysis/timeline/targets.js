// A target is a time to go to, with some lines that tell of it. One that is a change also has its
// `track` and its `number` there, and one that is worth a closer look has the times to `zoomTo`.

const MOST_LISTED = 5;

function changeTarget(track, number) {
  const time = track.times[number];
  const { by, cpu, bits, meaning, place, old, value, cr3 } = track.kinds[track.kindNumbers[number]];
  const writer = data.cpus > 1 && by !== "dma" ? `${by} on CPU ${cpu}` : by;
  const lines = [`time ${time}: ${bits} by ${writer}`, meaning, `at ${place}`, `${old} \u2192 ${value}`, `under CR3 ${cr3}`];
  return { time, track, number, lines: lines.filter(Boolean) };
}

/** The change at a flip of a lane. Its `tip` tells of the others that share its mark. */
function markTarget(lane, at, view) {
  const target = changeTarget(lane.track, lane.changeAt(at));
  const [first, end] = lane.crowdAround(at, view);
  if (end - first === 1) return target;
  const tip = [`${counted(end - first, "change")} here; click to zoom in`];
  for (let listed = first; listed < Math.min(end, first + MOST_LISTED); listed++) {
    tip.push(changeTarget(lane.track, lane.changeAt(listed)).lines[0]);
  }
  if (end - first > MOST_LISTED) tip.push(`and ${grouped(end - first - MOST_LISTED)} more`);
  const zoomTo = [lane.times[first], lane.times[end - 1]];
  if (zoomTo[0] === zoomTo[1]) tip[0] = `${counted(end - first, "change")} in one step; n and p go through them`;
  return { ...target, tip, zoomTo };
}

/** The change after or before a target, over all tracks; those of one step go in order. */
function neighbourOf(tracks, { time, track, number }, forwards) {
  const own = tracks.indexOf(track);
  let best = null;
  tracks.forEach((other, index) => {
    const takesSameTime = own < 0 || index > own === forwards;
    let at = firstFrom(other.times, takesSameTime === forwards ? time : Math.floor(time) + 1) - !forwards;
    if (index === own) at = number + (forwards ? 1 : -1);
    const found = other.times[at];
    if (found !== undefined && (!best || (forwards ? found < best.time : found >= best.time))) {
      best = { time: found, track: other, number: at };
    }
  });
  return best && changeTarget(best.track, best.number);
}

/** A line's changes are those from the line before it to the line after it, or else the nearest. */
function lineTarget({ console: output, tracks, start, end }, number) {
  const time = output.times[number];
  const [since, until] = [output.times[number - 1] ?? start, output.times[number + 1] ?? end];
  const zoomTo = [time, time];
  const reach = (other) => zoomTo.splice(0, 2, Math.min(zoomTo[0], other), Math.max(zoomTo[1], other));
  let [before, after] = [0, 0];
  for (const { times } of tracks) {
    const [first, middle, stop] = [since, time, until].map((bound) => firstFrom(times, bound));
    before += middle - first;
    after += stop - middle;
    if (stop > first) [times[first], times[stop - 1]].forEach(reach);
  }
  let changes = `${counted(before, "change")} since the line before, and ${grouped(after)} until the next`;
  if (!before && !after) {
    const others = [false, true].map((forwards) => neighbourOf(tracks, { time }, forwards)?.time ?? Infinity);
    const [other] = others.sort((a, b) => Math.abs(a - time) - Math.abs(b - time));
    if (other === Infinity) return { time, lines: [`time ${time}`, output.lines[number]], zoomTo: [since, until] };
    reach(other);
    changes = `the nearest change is ${counted(Math.abs(other - time), "step")} ${other < time ? "earlier" : "later"}`;
  }
  return { time, lines: [`time ${time}`, changes, output.lines[number]], zoomTo };
}
