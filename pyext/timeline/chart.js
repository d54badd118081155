// Draws the time axis, the working set and the lanes.

const WRITERS = ["cpu", "mmu", "dma"];
const TITLE_HEIGHT = 28;
const LANE_HEIGHT = 22;
const PLOTS = { overview: 4, axis: 28, workingSet: 54, workingSetEnd: 124, console: 132, end: 150 };
const WINDOWS = 120;

const grouped = (number) => number.toLocaleString("en-US");

/** The least of 1, 2, 5, 10, 20 and so on that is at least `number`. */
function roundUp(number) {
  const power = 10 ** Math.floor(Math.log10(Math.max(number, 1)));
  return [1, 2, 5, 10].map((factor) => factor * power).find((round) => round >= number);
}

class Lane {
  constructor(track, { name, flips }) {
    this.track = track;
    this.name = name;
    this.flips = flips;
    this.times = flips.map((_, at) => track.times[this.changeAt(at)]);
    // For each writer, how many of the flips before each one are its own.
    this.tallies = WRITERS.map((writer) => {
      const tally = new Uint32Array(flips.length + 1);
      flips.forEach((_, at) => {
        tally[at + 1] = tally[at] + (track.kinds[track.kindNumbers[this.changeAt(at)]][0] === writer);
      });
      return tally;
    });
  }

  changeAt(at) {
    return this.flips[at] < 0 ? ~this.flips[at] : this.flips[at];
  }

  isSetAfter(at) {
    return this.flips[at] >= 0;
  }
}

class Chart {
  constructor(data, view) {
    this.data = data;
    this.view = view;
    this.rows = [];
    this.height = 0;
    for (const track of data.tracks) {
      this.addRow(TITLE_HEIGHT, track, null);
      for (const lane of track.lanes) this.addRow(LANE_HEIGHT, track, new Lane(track, lane));
    }
    this.tops = this.rows.map((row) => row.top);
    this.lastWindow = new Float64Array(2 * data.workingSet.pageCount);
  }

  addRow(height, track, lane) {
    this.rows.push({ top: this.height, track, lane });
    this.height += height;
  }

  rowAt(y) {
    return y < this.height ? this.rows[firstFrom(this.tops, Math.floor(y) + 1) - 1] : undefined;
  }

  begin(canvas, height) {
    const scale = window.devicePixelRatio;
    const style = getComputedStyle(canvas);
    const colours = new Map();
    canvas.width = this.view.width * scale;
    canvas.height = height * scale;
    canvas.style.width = `${this.view.width}px`;
    canvas.style.height = `${height}px`;
    this.pen = canvas.getContext("2d");
    this.pen.scale(scale, scale);
    this.pen.textBaseline = "middle";
    this.colour = (name) => {
      if (!colours.has(name)) colours.set(name, style.getPropertyValue(`--${name}`));
      return colours.get(name);
    };
  }

  box(colour, x, y, width, height) {
    this.pen.fillStyle = this.colour(colour);
    this.pen.fillRect(x, y, width, height);
  }

  text(colour, words, x, y, align = "left", font = "11px system-ui, sans-serif") {
    Object.assign(this.pen, { fillStyle: this.colour(colour), textAlign: align, font });
    this.pen.fillText(words, x, y);
    return x + this.pen.measureText(words).width;
  }

  eachTick(visit) {
    const step = roundUp(130 * this.view.stepsPerPixel);
    for (let time = Math.ceil(this.view.start / step) * step; time <= this.view.end; time += step) {
      visit(Math.floor(this.view.x(time)), time);
    }
  }

  markChosen(time, top, bottom) {
    if (time !== null && this.view.holds(time)) {
      this.box("chosen", Math.floor(this.view.x(time)), top, 1, bottom - top);
    }
  }

  /** How many different pages each window of the view accessed, and how many it dirtied. */
  countWorkingSet() {
    const { times, pages, pageCount, finest } = this.data.workingSet;
    const steps = Math.max(roundUp(this.view.span / WINDOWS), finest);
    const first = Math.floor(this.view.start / steps);
    const windows = [];
    const seen = this.lastWindow.fill(-1);
    for (let number = first, at = firstFrom(times, first * steps); number * steps <= this.view.end; number++) {
      const counts = { start: number * steps, steps, accessed: 0, dirtied: 0 };
      for (; times[at] < counts.start + steps; at++) {
        const page = pages[at] < 0 ? ~pages[at] : pages[at];
        counts.accessed += seen[page] !== number;
        seen[page] = number;
        if (pages[at] < 0) {
          counts.dirtied += seen[pageCount + page] !== number;
          seen[pageCount + page] = number;
        }
      }
      windows.push(counts);
    }
    return windows;
  }

  drawWorkingSet() {
    const { view } = this;
    this.windows = this.countWorkingSet();
    const most = roundUp(Math.max(...this.windows.map((counts) => counts.accessed)));
    const room = PLOTS.workingSetEnd - PLOTS.workingSet;
    for (const counts of this.windows) {
      const left = view.x(Math.max(counts.start, view.start));
      const width = Math.max(view.x(Math.min(counts.start + counts.steps, view.end)) - left - 1, 1);
      for (const what of ["accessed", "dirtied"]) {
        const height = Math.ceil((room * counts[what]) / most);
        this.box(what, left, PLOTS.workingSetEnd - height, width, height);
      }
    }
    this.box("rule", LABEL_WIDTH, PLOTS.workingSetEnd, view.width - LABEL_WIDTH - RIGHT_MARGIN, 1);
    this.text("faint", grouped(most), LABEL_WIDTH - 10, PLOTS.workingSet + 4, "right");
    this.text("faint", "0", LABEL_WIDTH - 10, PLOTS.workingSetEnd - 2, "right");
    this.text("ink", "pages", LABEL_WIDTH - 10, PLOTS.workingSet + room / 2, "right");
    const y = PLOTS.workingSet - 9;
    let x = this.text("ink", `Working set per ${grouped(this.windows[0].steps)} steps:`, LABEL_WIDTH, y);
    for (const [what, words] of [["accessed", "gained A or D"], ["dirtied", "gained D"]]) {
      this.box(what, x + 10, y - 5, 9, 9);
      x = this.text("faint", words, x + 23, y);
    }
  }

  drawPlots(canvas, chosen) {
    const { view } = this;
    const width = view.width - LABEL_WIDTH - RIGHT_MARGIN;
    this.begin(canvas, PLOTS.end);
    this.box("rule", LABEL_WIDTH, PLOTS.overview + 4, width, 4);
    const shown = Math.max((width * view.span) / view.last, 3);
    this.box("faint", LABEL_WIDTH + ((width - 3) * view.start) / view.last, PLOTS.overview + 2, shown, 8);
    this.text("faint", "recording", LABEL_WIDTH - 10, PLOTS.overview + 6, "right");
    this.text("ink", "time", LABEL_WIDTH - 10, PLOTS.axis, "right");
    this.eachTick((x, time) => {
      this.box("rule", x, PLOTS.axis - 7, 1, 14);
      this.box("rule", x, PLOTS.workingSet, 1, PLOTS.end - PLOTS.workingSet);
      if (x + 7 * grouped(time).length < view.width) this.text("faint", grouped(time), x + 4, PLOTS.axis);
    });
    this.drawWorkingSet();
    this.text("ink", "console", LABEL_WIDTH - 10, PLOTS.console + 7, "right");
    view.eachColumn(this.data.console.times, (x) => this.box("faint", x, PLOTS.console + 1, 1, 12));
    this.markChosen(chosen, PLOTS.workingSet, PLOTS.end);
  }

  drawLane(lane, top) {
    const { view } = this;
    const y = top + 3;
    const height = LANE_HEIGHT - 6;
    const marks = [];
    let left = LABEL_WIDTH;
    let isSet = lane.isSetAfter(firstFrom(lane.times, view.start) - 1);
    const fillTo = (x) => this.box("set", left, isSet ? y : y + height - 1, x - left, isSet ? height : 1);
    this.text("ink", lane.name, LABEL_WIDTH - 10, top + LANE_HEIGHT / 2, "right", "12px ui-monospace, monospace");
    view.eachColumn(lane.times, (x, first, end) => {
      if (x > left) fillTo(x);
      left = x + 1;
      isSet = lane.isSetAfter(end - 1);
      marks.push([x, WRITERS.filter((_, at) => lane.tallies[at][end] > lane.tallies[at][first])]);
    });
    fillTo(view.width - RIGHT_MARGIN);
    // Writers that share a column share its height.
    for (const [x, writers] of marks) {
      const share = height / writers.length;
      writers.forEach((writer, at) => this.box(writer, x - 1, y + at * share, 3, share));
    }
  }

  drawLanes(canvas, scrolled, height, chosen) {
    this.begin(canvas, height);
    this.eachTick((x) => this.box("shade", x, 0, 1, height));
    this.markChosen(chosen, 0, height);
    const first = Math.max(firstFrom(this.tops, scrolled) - 1, 0);
    for (const { top, track, lane } of this.rows.slice(first, firstFrom(this.tops, scrolled + height))) {
      const y = top - scrolled;
      if (lane) {
        this.drawLane(lane, y);
      } else {
        this.box("shade", 0, y + 3, this.view.width, TITLE_HEIGHT - 5);
        const x = this.text("ink", track.title, 12, y + 15, "left", "bold 12px ui-monospace, monospace");
        const changes = `${grouped(track.times.length)} change${track.times.length === 1 ? "" : "s"}`;
        this.text("faint", track.times.length ? `${track.subtitle}, ${changes}` : track.subtitle, x + 12, y + 15);
      }
    }
  }
}
