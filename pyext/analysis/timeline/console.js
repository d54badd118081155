// The console beside the chart. Only the lines in sight are in the document.

const LINE_HEIGHT = 17;

class ConsolePane {
  constructor({ times, lines }, view) {
    Object.assign(this, { times, lines, view });
    this.pane = document.getElementById("console");
    this.list = document.getElementById("console-lines");
    document.getElementById("console-extent").style.height = `${lines.length * LINE_HEIGHT}px`;
  }

  /** The last line that was begun by a time, or -1. */
  lineAt(time) {
    return firstFrom(this.times, Math.floor(time) + 1) - 1;
  }

  scrollTo(time) {
    this.pane.scrollTop = this.lineAt(time) * LINE_HEIGHT - this.pane.clientHeight / 2;
  }

  draw(chosen) {
    const first = Math.floor(this.pane.scrollTop / LINE_HEIGHT);
    const count = Math.ceil(this.pane.clientHeight / LINE_HEIGHT) + 1;
    const current = chosen === null ? -1 : this.lineAt(chosen);
    const rows = this.lines.slice(first, first + count).map((line, at) => {
      // Rows are used again, so that one stays in the document for all of a click.
      const row = this.list.children[at] ?? this.list.appendChild(document.createElement("div"));
      if (row.textContent !== line) row.textContent = line;
      row.dataset.line = first + at;
      row.classList.toggle("in-view", this.view.holds(this.times[first + at]));
      row.classList.toggle("current", first + at === current);
      return row;
    });
    while (this.list.children.length > rows.length) this.list.lastChild.remove();
    this.list.style.top = `${first * LINE_HEIGHT}px`;
  }
}
