// The timeline's controls: zooming, panning and choosing a moment, by pointer and by keyboard.

class Timeline {
  // onChoose takes any moment, and answers through show() with the nearest that the page has.
  constructor(onChoose) {
    this.onChoose = onChoose;
    this.canvas = byId("timeline");
    this.redraw = onceAFrame(() => this.draw());
    this.listenToPointer();
    this.listenToKeys();
    this.listenToControls();
  }

  load(device) {
    this.device = device;
    this.canvas.setAttribute("aria-valuemax", device.steps);
    byId("axis").hidden = !device.duration;
    this.listMarks();
    this.fillLegend();
    this.showAll();
  }

  show(state) {
    this.state = state;
    this.canvas.setAttribute("aria-valuenow", state.moment);
    const live = formatBytes(state.totals[LIVE].bytes);
    this.canvas.setAttribute("aria-valuetext", `${describeMoment(this.device, state.point)}: ${live} live`);
    const place = this.chosenPlace(),
      span = this.end - this.start;
    if (place < this.start || place >= this.end) this.setRange(place - span / 2, span);
    this.redraw();
  }

  get byTime() {
    return this.device.duration > 0 && byId("axis").value === "time";
  }

  // A little longer than the trace, so that its last state has some width.
  get length() {
    return (this.byTime ? this.device.duration : this.device.steps) * 1.005 + 1;
  }

  get chart() {
    const { clientWidth, clientHeight } = this.canvas;
    return (this.latestChart ??= new Chart(
      this.device,
      this.byTime,
      this.start,
      this.end,
      clientWidth,
      clientHeight,
    ));
  }

  chosenPlace() {
    return this.byTime ? this.device.timeOf[this.state.point] : this.state.moment;
  }

  resize() {
    this.latestChart = null;
    this.redraw();
  }

  setRange(start, span) {
    this.start = clamp(start, 0, this.length - span);
    this.end = this.start + span;
    const last = Math.min(this.end, this.byTime ? this.device.duration : this.device.steps);
    byId("range").textContent = this.byTime
      ? `${formatInstant(this.start, span / 100)} to ${formatInstant(last, span / 100)}`
      : `Events ${formatCount(Math.ceil(this.start))} to ${formatCount(Math.floor(last))}`;
    this.resize();
  }

  showAll() {
    this.setRange(0, this.length);
  }

  zoom(factor, fixedPlace = clamp(this.chosenPlace(), this.start, this.end)) {
    const shortest = Math.max(8, this.length / 2 ** 40); // doubles must tell its pixels apart
    const span = this.end - this.start,
      zoomed = Math.min(this.length, Math.max(shortest, span / factor));
    this.setRange(fixedPlace - ((fixedPlace - this.start) * zoomed) / span, zoomed);
  }

  pan(pixels) {
    const span = this.end - this.start;
    this.setRange(
      this.start + (pixels * span) / (this.canvas.clientWidth - MARGIN.left - MARGIN.right),
      span,
    );
  }

  // A stride is a twentieth of the view, and at least one step.
  step(direction, stride) {
    const { keptMoments: kept, momentOf, timeOf } = this.device;
    const index = firstPassing(kept.length, (i) => kept[i] >= this.state.moment) + direction;
    let moment = kept[clamp(index, 0, kept.length - 1)];
    if (stride) {
      const places = this.byTime ? timeOf : momentOf;
      const place = this.chosenPlace() + (direction * (this.end - this.start)) / 20;
      const far = momentOf[Math.max(0, firstPassing(places.length, (i) => places[i] > place) - 1)];
      moment = direction > 0 ? Math.max(moment, far) : Math.min(moment, far);
    }
    this.onChoose(moment);
  }

  stepToMark(direction) {
    const marks = direction > 0 ? this.device.marks : [...this.device.marks].reverse();
    const next = marks.find(
      ({ moment }) => direction * (nearestKeptMoment(this.device, moment) - this.state.moment) > 0,
    );
    if (next) this.onChoose(next.moment);
  }

  listenToKeys() {
    handleKeys(this.canvas, {
      ArrowLeft: (event) => this.step(-1, event.shiftKey),
      ArrowRight: (event) => this.step(1, event.shiftKey),
      Home: () => this.onChoose(0),
      End: () => this.onChoose(this.device.steps),
      "+": () => this.zoom(2),
      "=": () => this.zoom(2),
      "-": () => this.zoom(0.5),
      0: () => this.showAll(),
      p: () => this.onChoose(this.device.peak),
      "[": () => this.stepToMark(-1),
      "]": () => this.stepToMark(1),
    });
  }

  listenToControls() {
    byId("zoom-in").addEventListener("click", () => this.zoom(2));
    byId("zoom-out").addEventListener("click", () => this.zoom(0.5));
    byId("zoom-all").addEventListener("click", () => this.showAll());
    byId("axis").addEventListener("change", () => this.showAll());
    byId("to-peak").addEventListener("click", () => this.onChoose(this.device.peak));
    byId("jump").addEventListener(
      "change",
      ({ target }) => target.value && this.onChoose(Number(target.value)),
    );
  }

  listenToPointer() {
    const { canvas } = this;
    let press = null;
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      press = { x: event.clientX, dragged: false };
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!press) return this.hover(event);
      press.dragged ||= Math.abs(event.clientX - press.x) > 4;
      if (!press.dragged) return;
      hideTip();
      this.pan(press.x - event.clientX);
      press.x = event.clientX;
    });
    canvas.addEventListener("pointerup", (event) => {
      if (press && !press.dragged) this.chooseUnder(event);
      press = null;
    });
    canvas.addEventListener("pointercancel", () => (press = null));
    canvas.addEventListener("pointerleave", hideTip);
    canvas.addEventListener("wheel", (event) => this.turnWheel(event), { passive: false });
  }

  // With nothing to zoom out of, the wheel scrolls the page as usual.
  turnWheel(event) {
    const span = this.end - this.start,
      scale = event.deltaMode ? 30 : 1;
    if (span >= this.length && event.deltaY > 0) return;
    event.preventDefault();
    hideTip();
    const share = (event.offsetX - MARGIN.left) / (this.canvas.clientWidth - MARGIN.left - MARGIN.right);
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.pan(event.deltaX * scale);
    else this.zoom(2 ** ((-event.deltaY * scale) / 200), this.start + clamp(share, 0, 1) * span);
  }

  chooseUnder({ offsetX, offsetY }) {
    const mark = this.chart.markUnder(offsetX, offsetY);
    this.onChoose(mark ? mark.moment : this.device.momentOf[this.chart.pointUnder(offsetX)]);
  }

  hover({ offsetX, offsetY, clientX, clientY }) {
    const { device, chart } = this,
      mark = chart.markUnder(offsetX, offsetY),
      point = chart.pointUnder(offsetX);
    if (mark)
      return showTip(clientX, clientY, describeMark(device, mark), [["Event", formatCount(mark.moment)]]);
    if (!chart.shows(offsetX)) return hideTip();
    const facts = device.bands.map((band) => [this.labelOf(band), formatBytes(band.values[point])]);
    showTip(clientX, clientY, `At ${describeMoment(device, point)}`, facts.reverse());
  }

  labelOf({ lane, state }) {
    const text = `${laneName(this.device.lanes[lane])}: ${["live", "held", "cached"][state]}`;
    return element("span", {}, swatch(seriesColour(lane, state)), text);
  }

  fillLegend() {
    const { device } = this,
      item = (...parts) => element("li", {}, ...parts);
    const lanes = device.lanes.map((lane, number) => {
      const parts = device.bands
        .filter((band) => band.lane === number)
        .map(({ state }) =>
          element("span", {}, swatch(seriesColour(number, state)), ["live", "held", "cached"][state]),
        );
      return item(element("b", {}, laneName(lane)), ...parts);
    });
    const marks = MARK_STYLES.flatMap(({ label, colour, shape }, kind) => {
      const { seen } = device.marksByKind[kind];
      return seen
        ? [item(element("span", {}, swatch(colour, shape), `${label} (${formatCount(seen)})`))]
        : [];
    });
    const pale = item(element("span", {}, swatch("live-0", "pale"), "live only briefly"));
    byId("legend").replaceChildren(...lanes, pale, ...marks);
  }

  // Every failure that is shown, within reason, and the longest waits.
  listMarks() {
    const { device } = this,
      LISTED = 20;
    const marks = device.marksByKind.flatMap(({ shown }, kind) => {
      if (kind === MARK_WAIT) return [...shown].sort((a, b) => Number(b.value - a.value)).slice(0, LISTED);
      return shown.length > LISTED ? [...shown.slice(0, LISTED - 1), shown.at(-1)] : shown;
    });
    const options = marks.map((mark) => new Option(describeMark(device, mark).slice(0, 100), mark.moment));
    byId("jump").replaceChildren(new Option("Go to a mark", ""), ...options);
    byId("jump").hidden = !marks.length;
  }

  draw() {
    this.chart.draw(beginDrawing(this.canvas), this.state.point);
  }
}
