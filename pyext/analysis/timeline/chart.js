// Draws the time axis, the working set and the lanes.

const TITLE_HEIGHT = 28;
const LANE_HEIGHT = 22;
const PLOTS = { overview: 4, axis: 28, workingSet: 54, workingSetEnd: 124, console: 132, end: 150 };
const WINDOWS = 120;
const SMALL_FONT = "11px system-ui, sans-serif";

/** The least of 1, 2, 5, 10, 20 and so on that is at least `number`. */
function roundUp(number) {
  const power = 10 ** Math.floor(Math.log10(Math.max(number, 1)));
  return [1, 2, 5, 10].map((factor) => factor * power).find((round) => round >= number);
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

  text(colour, words, x, y, align = "left", font = SMALL_FONT) {
    Object.assign(this.pen, { fillStyle: this.colour(colour), textAlign: align, font });
    // What would run off the canvas is drawn narrower.
    this.pen.fillText(words, x, y, Math.max((align === "left" ? this.view.width - x : x) - 2, 1));
    return x + this.pen.measureText(words).width;
  }

  widthOf(words) {
    this.pen.font = SMALL_FONT;
    return this.pen.measureText(words).width;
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
    this.text("ink", `Working set per ${counted(this.windows[0].steps, "step")}`, LABEL_WIDTH, PLOTS.workingSet - 9);
  }

  drawPlots(canvas, chosen) {
    const { view } = this;
    const width = view.width - LABEL_WIDTH - RIGHT_MARGIN;
    this.begin(canvas, PLOTS.end);
    this.box("rule", LABEL_WIDTH, PLOTS.overview + 4, width, 4);
    const shown = Math.max((width * view.span) / (view.last - view.first), 3);
    this.box("faint", LABEL_WIDTH + ((width - 3) * (view.start - view.first)) / (view.last - view.first), PLOTS.overview + 2, shown, 8);
    this.text("faint", "recording", LABEL_WIDTH - 10, PLOTS.overview + 6, "right");
    this.text("ink", "time", LABEL_WIDTH - 10, PLOTS.axis, "right");
    let labels = 0;
    this.eachTick((x, time) => {
      this.box("rule", x, PLOTS.axis - 7, 1, 14);
      this.box("rule", x, PLOTS.workingSet, 1, PLOTS.end - PLOTS.workingSet);
      if (x + 6 + this.widthOf(grouped(time)) > view.width) return;
      this.text("faint", grouped(time), x + 4, PLOTS.axis);
      labels++;
    });
    if (!labels) this.text("faint", `from ${grouped(Math.ceil(view.start))}`, LABEL_WIDTH, PLOTS.axis);
    this.drawWorkingSet();
    this.text("ink", "console", LABEL_WIDTH - 10, PLOTS.console + 7, "right");
    view.eachColumn(this.data.console.times, (x) => this.box("faint", x, PLOTS.console + 1, 1, 12));
    this.markChosen(chosen, PLOTS.workingSet, PLOTS.end);
  }

  /** Writes the first wording that fits after a mark. A bare count may also go on it or before it. */
  caption(wordings, mark, free, until, y) {
    const write = (words, x) => {
      this.box("paper", x - 2, y - 6, this.widthOf(words) + 4, 12);
      return this.text("ink", words, x, y + 0.5);
    };
    const fitting = wordings.find((words) => mark.right + 10 + this.widthOf(words) < until);
    if (fitting) return write(fitting, mark.right + 6);
    if (mark.end - mark.first > 1) {
      const count = wordings.at(-1);
      const width = this.widthOf(count);
      if (mark.right - mark.left > width + 12) write(count, (mark.left + mark.right - width) / 2);
      else if (mark.left - 10 - width > free) write(count, mark.left - 5 - width);
    }
    return mark.right;
  }

  drawLane(lane, top) {
    const { view } = this;
    const [y, height, middle] = [top + 4, LANE_HEIGHT - 6, top + 1 + LANE_HEIGHT / 2];
    const edge = view.width - RIGHT_MARGIN;
    const font = "12px ui-monospace, monospace";
    this.text("ink", lane.name, LABEL_WIDTH - 10, middle, "right", font);
    this.text("faint", lane.meaning, LABEL_WIDTH - 16 - this.pen.measureText(lane.name).width, middle, "right");

    const marks = lane.marksIn(view);
    const columns = marks.flatMap((mark) => mark.columns);
    const before = firstFrom(lane.times, view.start);
    let [left, fill] = [LABEL_WIDTH, lane.fillAfter(before - 1)];
    const fillTo = (x) => this.box(fill ?? "set", left, fill ? y : y + height - 1, x - left, fill ? height : 1);
    for (const { x, end } of columns) {
      if (x > left) fillTo(x);
      [left, fill] = [x + 1, lane.fillAfter(end - 1)];
    }
    fillTo(edge);
    // Writers that share a column share its height.
    for (const { x, first, end } of columns) {
      const writers = lane.writersOf(first, end);
      const share = height / writers.length;
      writers.forEach((writer, at) => this.box(writer, x - 1, y + at * share, 3, share));
    }

    let free = LABEL_WIDTH;
    if (before) {
      const earlier = { left: free - 2, right: free - 2, first: before - 1, end: before };
      free = this.caption(lane.captionsOf(earlier), earlier, free, marks[0]?.left ?? edge, middle);
    }
    marks.forEach((mark, at) => {
      const width = mark.right - mark.left + 7;
      if (mark.end - mark.first > 1) this.box("ink", mark.left - 3, y - 2, width, 2);
      if (lane.absenceIn(mark.first, mark.end) >= 0) this.box("absent", mark.left - 3, y + height - 4, width, 5);
      free = this.caption(lane.captionsOf(mark), mark, free, marks[at + 1]?.left ?? edge, middle);
    });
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
        this.text("faint", track.subtitle, x + 12, y + 15);
      }
    }
  }
}
