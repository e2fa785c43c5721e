// An asset's score and sensors over one time axis, with its alerts and commands.
"use strict";

const MIN_DRAG = 6; // pixels: anything shorter is a click
const MIN_VIEW_STEPS = 4;

class Plot {
  /** `controls` are put in the header, beside the plot's own. */
  constructor(controls = []) {
    this.view = null; // [start, end] when zoomed
    this.deviation = false;
    this.hover = null;
    this.lanes = [];
    this.axis = this.lane("axis");
    this.cursor = el("div.cursor", { hidden: true });
    this.brush = el("div.brush", { hidden: true });
    this.body = el("div.plot");
    this.message = el("p.empty");
    this.legend = el("span.legend");
    this.whole = el("button", { hidden: true, onclick: () => this.zoom(null) }, "Zoom out");
    const mode = choice([[false, "Readings"], [true, "Deviation"]], false, (deviation) => {
      this.deviation = deviation;
      this.paint();
    });
    this.node = panel("Trends", [this.legend, el("div.choice", this.whole), mode, controls], this.message, this.body);
    this.listen();
    new ResizeObserver(() => this.paint()).observe(this.body);
  }

  /** `leading` names the sensors to put first. Without a chart, `message` says why. */
  show({ chart, units = {}, episodes = [], entries = [], leading = [], message = "" }) {
    this.message.textContent = message;
    this.message.hidden = !message;
    this.body.hidden = !chart;
    if (!chart) return; // the old buckets stay, for a pointer that is still over the hidden plot
    this.buckets = new Buckets(chart);
    Object.assign(this, { episodes, entries, units: new Map(Object.entries(units)) });
    const names = [...new Set([...leading.filter((name) => chart.sensors.includes(name)), ...chart.sensors])];
    const layout = JSON.stringify([names, chart.sensors]);
    if (layout !== this.layout) {
      this.layout = layout;
      this.lanes = [this.lane("score", "Score", 0)];
      this.lanes.push(...names.map((name) => this.lane("sensor", name, 1 + chart.sensors.indexOf(name))));
      fill(this.body, this.axis.node, this.lanes.map((lane) => lane.node), this.cursor, this.brush);
    }
    this.paint();
  }

  zoom(view) {
    this.view = view;
    this.whole.hidden = !view;
    this.paint();
  }

  lane(kind, name = "", channel = null) {
    const canvas = el("canvas", { role: "img", ariaLabel: `${name || "Alerts and commands"} over time` });
    const value = el("div.value"), note = el("div.note");
    const label = el("div.label", name && el("div.title", { title: name }, name), value, note);
    return { name, channel, canvas, value, note, node: el(`div.lane.${kind}`, label, canvas) };
  }

  paint() {
    const { buckets } = this, width = this.axis.canvas.clientWidth;
    if (!buckets || width <= GUTTER + MARGIN) return;
    const newest = buckets.last(buckets.length - 1);
    const [start, end] = this.view ?? [Math.min(buckets.first(0), newest - buckets.step), newest];
    const inner = width - GUTTER - MARGIN, style = getComputedStyle(this.body), colours = {};
    const spans = this.episodes
      .map((episode) => ({
        start: Date.parse(episode.latest.started_at),
        end: endOf(episode) ?? Math.max(end, newest),
        severity: episode.worst.severity,
      }))
      .filter((span) => span.end >= start && span.start <= end);
    const from = Math.max(0, buckets.at(start) - 1), to = Math.min(buckets.length - 1, buckets.at(end) + 1);
    const severities = new Array(buckets.length).fill("minor");
    for (const span of spans) severities.fill(span.severity, buckets.at(span.start), buckets.at(span.end) + 1);
    this.scene = {
      buckets, width, spans, from, to,
      deviation: this.deviation,
      font: `11px ${style.fontFamily}`,
      ticks: timeTicks(start, end, inner),
      marks: this.entries
        .filter((entry) => entry.accepted)
        .map((entry) => ({ time: Date.parse(entry.timestamp), label: entry.action }))
        .filter((mark) => mark.time >= start && mark.time <= end)
        .sort((a, b) => a.time - b.time),
      x: (time) => GUTTER + (inner * (time - start)) / (end - start),
      time: (x) => start + ((end - start) * Math.min(inner, Math.max(0, x - GUTTER))) / inner,
      colour: (name) => (colours[name] ??= style.getPropertyValue(`--${name}`)),
      severityAt: (i) => severities[i],
    };
    paintAxis(this.axis.canvas, this.scene);
    for (const lane of this.lanes) lane.resolution = paintLane(lane.canvas, this.scene, lane.channel) ?? lane.resolution;
    this.legend.textContent = `Grey band: ${this.deviation ? "normal, within ±1×" : "expected"}. Drag to zoom.`;
    this.readOut();
  }

  /** The values under the pointer or, without one, the newest in view. */
  readOut() {
    const { buckets, scene } = this, i = buckets.at(scene.time(this.hover ?? Infinity));
    const merged = buckets.last(i) > buckets.first(i);
    this.axis.value.textContent = clock.full(buckets.first(i));
    this.axis.note.textContent = merged ? `range over ${duration(buckets.last(i) - buckets.first(i) + buckets.step)}` : clock.zone;
    for (const { name, channel, value, note, resolution } of this.lanes) {
      const text = (pair) => {
        const ends = [buckets.bottom(i, channel, pair), buckets.top(i, channel, pair)];
        return [...new Set(ends.map((end) => number(end, channel ? resolution / 3 : 0.01)))].join(" to ");
      };
      const unit = channel ? this.units.get(name) ?? "" : "";
      value.textContent = buckets.has(i, channel, VALUE) ? `${text(VALUE)} ${unit}` : channel ? "no value" : "not scored";
      value.className = buckets.outside(i, channel) ? `value outside ${scene.severityAt(i)}` : "value";
      if (channel === 0) note.textContent = buckets.idle(i)?.replace("_", " ") ?? "alerts above 1";
      else note.textContent = buckets.has(i, channel, BAND) ? `expected ${text(BAND)}` : "";
    }
  }

  listen() {
    const offset = (event) => event.clientX - this.axis.canvas.getBoundingClientRect().left;
    const place = (node, x, width) => {
      const left = this.axis.canvas.getBoundingClientRect().left - this.body.getBoundingClientRect().left;
      Object.assign(node.style, { left: `${left + x}px`, width: `${width}px` });
      node.hidden = false;
    };
    let anchor = null;
    const leave = () => {
      anchor = this.hover = null;
      this.cursor.hidden = this.brush.hidden = true;
      this.readOut();
    };
    Object.assign(this.body, {
      onpointerdown: (event) => {
        if (event.button || offset(event) < 0) return;
        anchor = offset(event);
        this.body.setPointerCapture(event.pointerId);
        event.preventDefault();
      },
      onpointermove: (event) => {
        if (offset(event) < GUTTER && anchor === null) return leave();
        this.hover = Math.max(GUTTER, Math.min(offset(event), this.scene.width - MARGIN));
        place(this.cursor, this.hover, 0);
        if (anchor !== null) place(this.brush, Math.min(anchor, this.hover), Math.abs(anchor - this.hover));
        this.readOut();
      },
      onpointerup: (event) => {
        if (anchor !== null && Math.abs(offset(event) - anchor) >= MIN_DRAG) {
          const [start, end] = [anchor, offset(event)].map(this.scene.time).sort((a, b) => a - b);
          this.zoom([start, Math.max(end, start + MIN_VIEW_STEPS * this.buckets.step)]);
        }
        anchor = null;
        this.brush.hidden = true;
      },
      onpointerleave: leave,
      onpointercancel: leave,
      ondblclick: () => this.zoom(null),
    });
  }
}
