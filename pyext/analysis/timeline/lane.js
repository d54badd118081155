// One row of the chart, and the marks that its changes make at the view's scale.

const WRITERS = ["cpu", "mmu", "dma"];
// Marks that are closer than this touch, and look like one.
const MARK_PITCH = 4;

class Lane {
  constructor(track, { name, meaning, flips }) {
    Object.assign(this, { track, name, meaning });
    // The entry's own lane has every change.
    this.flips = flips ?? track.times.map((_, number) => number);
    this.isEntry = !flips;
    this.times = this.flips.map((_, at) => track.times[this.changeAt(at)]);
    // For each writer, how many of the flips before each one are its own.
    this.tallies = WRITERS.map((writer) => {
      const tally = new Uint32Array(this.flips.length + 1);
      this.flips.forEach((_, at) => (tally[at + 1] = tally[at] + (this.kindAt(at).by === writer)));
      return tally;
    });
    // The changes that leave an entry which is not present, and yet not empty.
    this.absences = this.isEntry ? this.flips.filter((at) => this.kindAt(at).absent) : [];
  }

  changeAt(at) {
    return this.flips[at] < 0 ? ~this.flips[at] : this.flips[at];
  }

  kindAt(at) {
    return this.track.kinds[this.track.kindNumbers[this.changeAt(at)]];
  }

  /** The colour that fills the lane after a flip, or null. */
  fillAfter(at) {
    if (at < 0) return null;
    if (!this.isEntry) return this.flips[at] >= 0 ? "set" : null;
    return this.kindAt(at).absent ? "absent" : this.kindAt(at).frame ? "set" : null;
  }

  writersOf(first, end) {
    return WRITERS.filter((_, at) => this.tallies[at][end] > this.tallies[at][first]);
  }

  /** The number of the last change in a range that left the entry absent, or -1. */
  absenceIn(first, end) {
    const last = this.absences[firstFrom(this.absences, end) - 1];
    return last >= first ? last : -1;
  }

  /** Each mark has its pixel columns, from `left` to `right`, and the flips from `first` to `end`. */
  marksIn(view) {
    const marks = [];
    view.eachColumn(this.times, (x, first, end) => {
      if (!(x - marks.at(-1)?.right < MARK_PITCH)) marks.push({ left: x, first, columns: [] });
      Object.assign(marks.at(-1), { right: x, end }).columns.push({ x, first, end });
    });
    return marks;
  }

  /** What to write beside a mark, the longest wording first. */
  captionsOf({ first, end }) {
    const count = end - first > 1 ? `\u00d7${grouped(end - first)}` : "";
    const absence = this.absenceIn(first, end);
    let words = [];
    if (absence >= 0) {
      const { absent } = this.kindAt(absence);
      words = [absent, absent.split(",")[0], absent.replace(/ entry.*| or .*/, "")];
      if (absence < end - 1) words = words.map((text) => `including ${text}`);
    } else if (this.name === "frame" && end > 0 && this.fillAfter(end - 1)) {
      words = [this.kindAt(end - 1).frame];
    }
    return [...words.map((text) => (count ? `${count}, ${text}` : text)), count].filter(Boolean);
  }

  /** The flips that look like the one at `at`, as `[first, end]`. */
  crowdAround(at, view) {
    const x = Math.floor(view.x(this.times[at]));
    const first = firstFrom(this.times, view.timeAt(x - MARK_PITCH + 1));
    return [Math.min(first, at), firstFrom(this.times, view.timeAt(x + MARK_PITCH), at + 1)];
  }
}
