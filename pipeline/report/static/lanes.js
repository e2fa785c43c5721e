// Paints one lane of a plot on its canvas. A scene is what all lanes share: the buckets, the
// times in view, the alerts' spans, the commands and the colours.
"use strict";

const GUTTER = 52; // pixels left of the data, for the scale
const MARGIN = 14; // and right of it
const TICK_SPACING = 120;
const TICK_SECONDS = [0.1, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const TICK_DAYS = [1, 2, 7, 14, 28, 91, 182, 364, 3640];

/** Round times on the plant's clock, with their labels. */
function timeTicks(start, end, width) {
  const sizes = [...TICK_SECONDS, ...TICK_DAYS.map((days) => days * 86400)].map((seconds) => seconds * 1000);
  const least = ((end - start) * TICK_SPACING) / Math.max(width, TICK_SPACING);
  const size = sizes.find((candidate) => candidate >= least) ?? least;
  const ticks = [];
  const first = Math.ceil((start + clock.offset(start)) / size) * size;
  for (let local = first; local - clock.offset(end) <= end; local += size) {
    const time = local - clock.offset(local - clock.offset(local));
    const [day, hour] = clock.exact(time).split(" ");
    const label = hour.slice(0, size < 1000 ? 10 : size < 60000 ? 8 : 5);
    if (time >= start) ticks.push([time, size >= 86400000 || hour === "00:00:00.000" ? day : label]);
  }
  return ticks;
}

function prepare(canvas, scene) {
  const { width } = scene, height = canvas.clientHeight, scale = devicePixelRatio;
  canvas.width = Math.round(width * scale);
  canvas.height = Math.round(height * scale);
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  pen.font = scene.font;
  pen.lineJoin = "round";
  pen.textBaseline = "middle";
  return [pen, height];
}

function clipToData(pen, scene, height) {
  pen.beginPath();
  pen.rect(GUTTER, 0, scene.width - GUTTER - MARGIN, height);
  pen.clip();
}

function paintAxis(canvas, scene) {
  const [pen, height] = prepare(canvas, scene), { x, colour } = scene;
  pen.textAlign = "center";
  pen.fillStyle = colour("soft");
  for (const [time, label] of scene.ticks) {
    if (x(time) + pen.measureText(label).width / 2 < scene.width) pen.fillText(label, x(time), 12);
  }
  clipToData(pen, scene, height);
  pen.textAlign = "left";
  for (const span of scene.spans) {
    pen.fillStyle = colour(span.severity);
    pen.fillRect(x(span.start), height - 7, Math.max(3, x(span.end) - x(span.start)), 6);
  }
  let free = 0;
  for (const mark of scene.marks) {
    const at = x(mark.time), room = pen.measureText(mark.label).width + 10;
    pen.fillStyle = colour("ink");
    pen.fill(new Path2D(`M${at} 29 l5 5 l-5 5 l-5 -5 z`));
    const left = at + room > scene.width - MARGIN ? at - room : at + 9;
    const covers = scene.marks.some((other) => other !== mark && x(other.time) > left - 5 && x(other.time) < left + room);
    if (left < free || covers) continue;
    pen.fillText(mark.label, left, 34);
    free = left + room;
  }
}

/** The lowest and the highest value to show, or null if the lane has none in view. */
function laneRange(scene, channel, pair) {
  const { buckets, from, to } = scene;
  const extremes = (of) => {
    let low = Infinity, high = -Infinity;
    for (let i = from; i <= to; i++) {
      if (!buckets.has(i, channel, of)) continue;
      low = Math.min(low, buckets.bottom(i, channel, of));
      high = Math.max(high, buckets.top(i, channel, of));
    }
    return [low, high];
  };
  let [low, high] = extremes(pair);
  if (channel === 0) return [0, Math.max(high, 1.5)];
  if (low > high) return null;
  if (pair === DEVIATION) return [Math.min(low, -1.5), Math.max(high, 1.5)];
  // A very wide band may leave the lane: it must not flatten the readings.
  const [bandLow, bandHigh] = extremes(BAND), slack = 2 * (high - low) || Infinity;
  low = Math.min(low, Math.max(bandLow, low - slack));
  high = Math.max(high, Math.min(bandHigh, high + slack));
  const pad = low === high ? Math.abs(low) / 100 || 1 : 0;
  return [low - pad, high + pad];
}

/** The outline of buckets `first` to `last`: a line for single rows, a strip for merged ones. */
function outline(scene, y, channel, pair, first, last) {
  const { buckets, x } = scene, path = new Path2D();
  const middle = (i) => x((buckets.first(i) + buckets.last(i)) / 2);
  const left = x(buckets.first(first)), right = Math.max(x(buckets.last(last)), left + 1);
  path.moveTo(left, y(buckets.top(first, channel, pair)));
  for (let i = first; i <= last; i++) path.lineTo(middle(i), y(buckets.top(i, channel, pair)));
  path.lineTo(right, y(buckets.top(last, channel, pair)));
  path.lineTo(right, y(buckets.bottom(last, channel, pair)));
  for (let i = last; i >= first; i--) path.lineTo(middle(i), y(buckets.bottom(i, channel, pair)));
  path.lineTo(left, y(buckets.bottom(first, channel, pair)));
  path.closePath();
  return path;
}

function paintBackdrop(pen, scene, height, named) {
  const { buckets, x, colour } = scene;
  pen.fillStyle = colour("hover");
  for (const [time] of scene.ticks) pen.fillRect(Math.round(x(time)), 0, 1, height);
  for (const [first, last, status] of buckets.runs(scene.from, scene.to, (i) => buckets.idle(i))) {
    const left = Math.max(GUTTER, x(buckets.first(first))), width = x(buckets.last(last) + buckets.step) - left;
    pen.fillStyle = colour("idle");
    pen.fillRect(left, 0, width, height);
    const name = status.replace("_", " ");
    pen.fillStyle = colour("soft");
    if (named && width > pen.measureText(name).width + 12) pen.fillText(name, left + 6, 11);
  }
  pen.globalAlpha = 0.08;
  for (const span of scene.spans) {
    pen.fillStyle = colour(span.severity);
    pen.fillRect(x(span.start), 0, Math.max(1, x(span.end) - x(span.start)), height);
  }
  pen.globalAlpha = 1;
  pen.fillStyle = colour("faint");
  for (const mark of scene.marks) pen.fillRect(Math.round(x(mark.time)), 0, 1, height);
}

/** Channel 0 is the score. Returns the smallest difference that the lane can show. */
function paintLane(canvas, scene, channel) {
  const [pen, height] = prepare(canvas, scene), { buckets, from, to, colour } = scene;
  const pair = channel > 0 && scene.deviation ? DEVIATION : VALUE;
  const range = laneRange(scene, channel, pair), [low, high] = range ?? [0, 1];
  // Scores and deviations reach hundreds in a fault, and the threshold must stay in sight.
  const bend = channel === 0 || pair === DEVIATION ? Math.asinh : (value) => value;
  const y = (value) => height - 7 - ((height - 14) * (bend(value) - bend(low))) / (bend(high) - bend(low));
  const resolution = Math.max((high - low) / 30, Math.abs(high) / 1e6); // a bucket keeps seven digits
  pen.fillStyle = colour("soft");
  pen.textAlign = "right";
  for (const value of range ?? []) {
    pen.fillText(number(value, 3 * resolution) + (pair === DEVIATION ? "×" : ""), GUTTER - 7, y(value) + (value === low ? -2 : 2), GUTTER - 8);
  }
  if (channel === 0 && y(1) > 20 && y(1) < height - 19) pen.fillText("1", GUTTER - 7, y(1));
  pen.textAlign = "left";
  clipToData(pen, scene, height);
  paintBackdrop(pen, scene, height, channel === 0);

  pen.fillStyle = colour("band");
  if (channel === 0) {
    pen.strokeStyle = colour("faint");
    pen.setLineDash([4, 4]);
    pen.stroke(new Path2D(`M${GUTTER} ${Math.round(y(1)) + 0.5} H${scene.width}`));
    pen.setLineDash([]);
  } else if (pair === DEVIATION) {
    if (range) pen.fillRect(GUTTER, y(1), scene.width, y(-1) - y(1));
  } else {
    pen.strokeStyle = colour("band");
    for (const [first, last] of buckets.runs(from, to, (i) => buckets.has(i, channel, BAND))) {
      const band = outline(scene, y, channel, BAND, first, last);
      pen.fill(band);
      pen.stroke(band);
    }
  }
  const trace = (name, first, last) => {
    const path = outline(scene, y, channel, pair, first, last);
    pen.fillStyle = pen.strokeStyle = colour(name);
    pen.globalAlpha = 0.55;
    pen.fill(path);
    pen.globalAlpha = 1;
    pen.stroke(path);
  };
  const shade = (i) => buckets.has(i, channel, pair) && (buckets.outside(i, channel) ? scene.severityAt(i) : "trace");
  for (const [first, last, name] of buckets.runs(from, to, shade)) {
    pen.lineWidth = name === "trace" ? 0.8 : 1.2;
    trace(name, first > from && buckets.joined(first) && shade(first - 1) ? first - 1 : first, last);
  }
  return pair === VALUE ? resolution : undefined;
}
