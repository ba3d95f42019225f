// Draws the report's charts. Users' text enters the page only as text nodes.
"use strict";

const PALETTE = ["#2f6fde", "#e8710a", "#1a9e6b", "#d6336c", "#8250df", "#0e9bb5", "#b08800", "#8c5a3c"];
const PHASES = {
  data_wait: ["data wait", "#b08800"],
  forward: ["forward", "#4c86e8"],
  loss: ["loss", "#0e9bb5"],
  backward: ["backward", "#27509e"],
  comm_wait: ["exposed communication", "#d6336c"],
  optimizer: ["optimizer", "#1a9e6b"],
  swap_in: ["swap in", "#e8710a"],
  swap_out: ["swap out", "#8c5a3c"],
  checkpoint: ["checkpoint", "#8250df"],
  other: ["other", "#8a94a6"],
};
const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [420, 240, 52, 398, 8, 218];

const runs = JSON.parse(document.getElementById("data").textContent);
const controls = document.getElementById("controls");
const tip = document.getElementById("tip");
let zoom = null;

function html(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function swatch(color) {
  const element = html("span", "swatch");
  element.style.background = color;
  return element;
}

function short(value, digits = 4) {
  const size = Math.abs(value);
  if (size >= 1e15 || (size > 0 && size < 0.001)) return Number(value.toPrecision(digits)).toExponential();
  const thousands = size < 1e4 ? 0 : Math.floor(Math.log10(size) / 3);
  return Number((value / 1000 ** thousands).toPrecision(digits)) + ["", "k", "M", "B", "T"][thousands];
}

function roundTicks(low, high, finest = 0) {
  const rough = Math.max((high - low) / 6, finest);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const gap = unit * [1, 2, 5, 10].find((multiple) => multiple * unit >= rough);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, i) => (first + i) * gap);
}

function logarithmicTicks(low, high) {
  if (high / low < 10) return roundTicks(low, high);
  const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
  const ticks = [];
  for (let power = first; power <= last; power += Math.ceil((last - first) / 7)) {
    ticks.push(...(last - first > 3 ? [1] : [1, 2, 5]).map((multiple) => multiple * 10 ** power));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}

// A point that has no value is a gap.
function seriesOf(run, curve, chart) {
  const keep = chart.noisy ? Number(controls.smoothing.value) : 0;
  let [sum, weight] = [0, 0];
  const points = curve.map(([step, tokens, mean, low = mean, high = mean]) => {
    const x = controls.axis.value === "tokens" ? tokens : step;
    if (mean === null || (controls.logarithmic.checked && mean <= 0)) return { x, y: null };
    [sum, weight] = [sum * keep + mean, weight * keep + 1];
    return { x, y: sum / weight, mean, low, high };
  });
  return { run, points: points.filter(({ x }) => x !== null && (!zoom || (x >= zoom[0] && x <= zoom[1]))) };
}

function extent(values) {
  return values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
}

function verticalAxis(series, chart) {
  // A run that blew up would flatten the others, so it sets the scale only when it is alone.
  const sound = series.filter(({ run, points }) => !run.diverged && points.some(({ y }) => y !== null));
  const points = (sound.length > 0 ? sound : series).flatMap((one) => one.points).filter(({ y }) => y !== null);
  const logarithmic = controls.logarithmic.checked;
  const warp = logarithmic ? (value) => Math.log(Math.max(value, Number.MIN_VALUE)) : (value) => value;
  const values = points.flatMap(({ y, high }) => (chart.spikes ? [y, high] : [y]));
  if (chart.fromZero && !logarithmic) values.push(0);
  let [low, high] = values.length > 0 ? extent(values.map(warp)) : [0, 1];
  const margin = 0.04 * (high - low > 1e-4 * Math.abs(high) ? high - low : Math.abs(high) || 1);
  [low, high] = [low === 0 && !logarithmic ? 0 : low - margin, high + margin];
  return {
    ticks: logarithmic ? logarithmicTicks(Math.exp(low), Math.exp(high)) : roundTicks(low, high),
    place: (value) => Math.max(-1e4, Math.min(1e4, BOTTOM - ((warp(value) - low) / (high - low)) * (BOTTOM - TOP))),
  };
}

function drawSeries({ run, points }, placeX, placeY) {
  const stretches = [[]];
  for (const point of points) point.y === null ? stretches.push([]) : stretches.at(-1).push(point);
  const trace = (list, field) => list.map((p) => `${placeX(p.x).toFixed(1)},${placeY(p[field]).toFixed(1)}`).join(" ");
  return stretches.flatMap((list) => [
    svg("polygon", { class: "band", fill: run.color, stroke: run.color, points: `${trace(list, "high")} ${trace([...list].reverse(), "low")}` }),
    svg("polyline", { class: "curve", stroke: run.color, points: trace(list, "y") }),
    ...(points.length <= 30 || list.length === 1 ? list : []).map((p) =>
      svg("circle", { cx: placeX(p.x), cy: placeY(p.y), r: 2.5, fill: run.color }),
    ),
  ]);
}

function showTip(event, series, x) {
  const rows = series.flatMap(({ run, points }) => {
    const near = points.reduce((best, p) => (!best || Math.abs(p.x - x) < Math.abs(best.x - x) ? p : best), null);
    if (!near) return [];
    const value = near.y === null ? "none" : short(near.mean, 5);
    return [html("div", "", swatch(run.color), html("b", "", value), ` at ${near.x.toLocaleString("en")} · ${run.name}`)];
  });
  tip.replaceChildren(...rows.slice(0, 16));
  tip.hidden = rows.length === 0;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${Math.max(0, Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8))}px`;
}

function followPointer(picture, series, valueAt) {
  const cursor = picture.appendChild(svg("rect", { class: "cursor", y: TOP, height: BOTTOM - TOP, width: 0 }));
  let anchor = null;
  const placeOf = (event) => {
    const box = picture.getBoundingClientRect();
    return Math.max(LEFT, Math.min(RIGHT, ((event.clientX - box.left) / box.width) * WIDTH));
  };
  picture.onpointerdown = (event) => (anchor = placeOf(event));
  picture.onpointermove = (event) => {
    const place = placeOf(event);
    cursor.setAttribute("x", Math.min(place, anchor ?? place));
    cursor.setAttribute("width", Math.abs(place - (anchor ?? place)) + 1);
    showTip(event, series, valueAt(place));
  };
  picture.onpointerup = (event) => {
    const [from, to] = extent([placeOf(event), anchor ?? placeOf(event)]);
    anchor = null;
    if (to - from > 5) setZoom([valueAt(from), valueAt(to)]);
  };
  picture.onpointerleave = () => {
    [anchor, tip.hidden] = [null, true];
    cursor.setAttribute("width", 0);
  };
  picture.ondblclick = () => setZoom(null);
}

function drawChart(chart) {
  const series = runs.filter((run) => run.shown).map((run) => seriesOf(run, chart.curveOf(run) ?? [], chart));
  const [first, last] = zoom ?? [0, Math.max(1, extent(series.flatMap(({ points }) => points.map(({ x }) => x)))[1])];
  const placeX = (x) => LEFT + ((x - first) / (last - first)) * (RIGHT - LEFT);
  const { ticks, place: placeY } = verticalAxis(series, chart);
  const picture = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": chart.title });
  for (const tick of ticks) {
    picture.append(
      svg("line", { class: "grid", x1: LEFT, x2: RIGHT, y1: placeY(tick), y2: placeY(tick) }),
      svg("text", { x: LEFT - 6, y: placeY(tick) + 4, "text-anchor": "end" }, short(tick, 5)),
    );
  }
  for (const tick of roundTicks(first, last, 1)) {
    picture.append(svg("text", { x: placeX(tick), y: BOTTOM + 16, "text-anchor": "middle" }, short(tick, 6)));
  }
  // An inner picture clips what lies off the scale. The best run is drawn last, on top.
  const frame = { y: TOP - 3, width: WIDTH, height: BOTTOM - TOP + 6 };
  const shapes = [...series].reverse().flatMap((one) => drawSeries(one, placeX, placeY));
  picture.append(svg("svg", { ...frame, viewBox: `0 ${frame.y} ${frame.width} ${frame.height}` }, ...shapes));
  followPointer(picture, series, (place) => first + ((place - LEFT) / (RIGHT - LEFT)) * (last - first));
  return html("div", "card", html("h3", "", chart.title), picture);
}

function listCharts() {
  const training = (title, field, options) => ({ title, curveOf: (run) => run.curves[field], ...options });
  const names = [...new Set(runs.flatMap((run) => run.sets.map((set) => set.name)))];
  const validation = (title, field) =>
    names.map((name) => ({
      title: names.length > 1 ? `${title}: ${name}` : title,
      curveOf: (run) => run.sets.find((set) => set.name === name)?.[field],
    }));
  return [
    training("Training loss", "loss", { noisy: true, spikes: true }),
    ...validation("Validation loss", "loss"),
    ...validation("Word error rate, %", "wer"),
    training("Learning rate", "lr", { fromZero: true }),
    training("Gradient norm", "grad_norm", { noisy: true, spikes: true, fromZero: true }),
    training("Loss scale", "loss_scale", { fromZero: true }),
    training("Tokens per second", "tokens_per_second", { noisy: true, fromZero: true }),
  ].filter((chart) => runs.some((run) => chart.curveOf(run)?.length > 0));
}

function drawTimes() {
  const totalOf = (run) => Object.values(run.times).reduce((sum, time) => sum + time, 0);
  const timed = runs.filter((run) => run.shown && totalOf(run) > 0);
  const longest = Math.max(...timed.map(totalOf));
  const phases = Object.entries(PHASES).filter(([phase]) => timed.some((run) => run.times[phase] > 0));
  const rows = timed.map((run) => {
    const bar = html("div", "bar");
    bar.style.width = `${(100 * totalOf(run)) / longest}%`;
    for (const [phase, [name, color]] of phases) {
      const share = (100 * run.times[phase]) / totalOf(run);
      const part = bar.appendChild(html("span", "", run.times[phase] > 0.04 * longest ? `${share.toFixed(0)}%` : ""));
      Object.assign(part.style, { width: `${share}%`, background: color });
      part.title = `${name}: ${short(run.times[phase], 3)} ms, ${share.toFixed(1)}%`;
    }
    const total = html("td", "number", `${Number(totalOf(run).toPrecision(3)).toLocaleString("en")} ms a step`);
    return html("tr", "", html("td", "", swatch(run.color), run.name), html("td", "", bar), total);
  });
  const legend = html("div", "legend", ...phases.map(([, [name, color]]) => html("span", "", swatch(color), name)));
  document.getElementById("times").replaceChildren(legend, html("table", "", ...rows));
}

function draw() {
  tip.hidden = true;
  document.getElementById("charts").replaceChildren(...listCharts().map(drawChart));
  drawTimes();
}

function setZoom(range) {
  zoom = range;
  draw();
}

document.querySelectorAll("#runs tbody tr").forEach((row, index) => {
  const run = runs[index];
  run.color = PALETTE[index] ?? `hsl(${(index * 137.5) % 360} 55% 50%)`;
  run.diverged = row.dataset.status === "diverged";
  run.shown = true;
  const box = Object.assign(html("input"), { type: "checkbox", checked: true, ariaLabel: `Show ${run.name}` });
  box.style.accentColor = run.color;
  box.onchange = () => {
    run.shown = box.checked;
    draw();
  };
  row.cells[0].prepend(box);
  document.querySelectorAll("#settings tbody tr")[index]?.cells[0].prepend(swatch(run.color));
});
if (runs.some((run) => run.curves.loss?.length > 200)) controls.smoothing.value = 0.7;
controls.oninput = (event) => setZoom(event.target === controls.axis ? null : zoom);
draw();
