// The guest's screen above the console. The page has it at some times only, and says which.

class ScreenPane {
  constructor(screens) {
    this.screens = screens;
    this.image = document.getElementById("screen-picture");
    this.caption = document.getElementById("screen-caption");
    if (!screens) document.getElementById("screen").remove();
  }

  draw(time) {
    if (!this.screens) return;
    const { times, ends, shown, pictures } = this.screens;
    const at = Math.max(firstFrom(times, time + 1) - 1, 0);
    if (shown[at] !== this.picture) this.image.src = `data:image/png;base64,${pictures[shown[at]]}`;
    this.picture = shown[at];
    const isExact = times[at] <= time && time < ends[at];
    this.image.classList.toggle("outdated", !isExact);
    this.caption.textContent = isExact
      ? `at time ${time}`
      : `as it was at time ${ends[at] - 1}; for time ${time}, run backwalk screen --at ${time}`;
  }
}
