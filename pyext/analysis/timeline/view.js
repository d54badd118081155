"use strict";
// The stretch of time that is on the screen.

const LABEL_WIDTH = 116;
const RIGHT_MARGIN = 12;
const FEWEST_STEPS = 8;

// One formatter, since toLocaleString makes a new one for each call.
const grouped = new Intl.NumberFormat("en-US").format;
const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;

/** The number of the first of some rising times that is not before `time`. */
function firstFrom(times, time, low = 0) {
  let high = times.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (times[middle] < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The number of the time that is nearest to `time`, or -1 if there is none. */
function nearest(times, time) {
  const after = firstFrom(times, time);
  const earlierIsNearer = after === times.length || time - times[after - 1] < times[after] - time;
  return earlierIsNearer ? after - 1 : after;
}

class View {
  constructor(first, last) {
    this.first = first;
    this.last = Math.max(last, first + FEWEST_STEPS);
    this.width = 1;
    this.show(first, last);
  }

  show(start, end) {
    this.span = Math.min(Math.max(end - start, FEWEST_STEPS), this.last - this.first);
    this.start = Math.min(Math.max((start + end - this.span) / 2, this.first), this.last - this.span);
    this.end = this.start + this.span;
  }

  /** Shows two times with some room around them. */
  frame(first, last, share) {
    this.show(first - (last - first) * share, last + (last - first) * share);
  }

  /** `around` stays where it is on the screen. */
  zoom(factor, around) {
    const allowed = Math.min(Math.max(factor, FEWEST_STEPS / this.span), (this.last - this.first) / this.span);
    this.show(around - (around - this.start) * allowed, around + (this.end - around) * allowed);
  }

  pan(steps) {
    this.show(this.start + steps, this.end + steps);
  }

  holds(time) {
    return time >= this.start && time <= this.end;
  }

  get stepsPerPixel() {
    return this.span / Math.max(this.width - LABEL_WIDTH - RIGHT_MARGIN, 1);
  }

  x(time) {
    return LABEL_WIDTH + (time - this.start) / this.stepsPerPixel;
  }

  timeAt(x) {
    return this.start + (x - LABEL_WIDTH) * this.stepsPerPixel;
  }

  /** Calls back once for each pixel column that holds times, so the cost follows the width. */
  eachColumn(times, visit) {
    const stop = firstFrom(times, Math.floor(this.end) + 1);
    for (let first = firstFrom(times, this.start); first < stop; ) {
      const x = Math.floor(this.x(times[first]));
      const end = Math.min(firstFrom(times, this.timeAt(x + 1), first + 1), stop);
      visit(x, first, end);
      first = end;
    }
  }
}
