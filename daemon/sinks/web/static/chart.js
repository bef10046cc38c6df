// One chart, drawn by uPlot.

import { UNKNOWN, moment, number, unitText, words, zone } from "./format.js";
import { html } from "./live.js";
import { Component } from "./vendor/preact.module.js";

const colour = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const FONT = "12px system-ui, sans-serif";
const line = (name, more) => ({ stroke: colour(name), width: 2, ...more });
const dots = (name, size) => ({ stroke: colour(name), paths: () => null, points: { show: true, size, width: 0, fill: colour(name) } });
const edge = (label, name) => ({ label, stroke: colour("band"), width: 1, points: { show: false }, class: name });
const trace = { points: { size: 4, width: 0, fill: colour("series") } };

// From back to front.
const ROLES = {
  high: edge("90% band, top", "along"),
  low: edge("90% band", "edge"),
  measured: { label: "Analyser", ...dots("second", 3) },
  invalid: { label: "Left out", ...dots("muted", 5) },
  history: { label: "Measured", ...line("series", trace) },
  estimate: { label: "Estimate", ...line("series", { width: 1.5, ...trace }) },
  forecast: { label: "Forecast", class: "dashed", ...line("series", { dash: [7, 6], points: { show: false } }) },
  state: {
    label: "State",
    ...line("muted", { width: 1.5, fill: colour("fault"), points: { show: false } }),
    paths: (...where) => uPlot.paths.stepped({ align: 1 })(...where),
    value: (_, value) => (value === null ? UNKNOWN : value ? "offline" : "no alarm"),
  },
};
// A cell's forecast runs on far below its threshold, and an aborted discharge lies lower still.
const SETS_SCALE = ["measured", "history", "estimate"];
const TIME_TICKS = [
  [28 * 86400, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [86400, "{D} {MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [60, "{HH}:{mm}", "\n{D} {MMM}", null, "\n{D} {MMM}", null, null, null, 1],
  [0.001, "{HH}:{mm}:{ss}", "\n{D} {MMM}", null, "\n{D} {MMM}", null, null, null, 1],
];

const rolesOf = (chart) => Object.keys(ROLES).filter((role) => chart.lines[role]?.[1].some((value) => value !== null));

// `span` is the range that was asked for, and `onZoom` takes one that the reader has dragged out.
export function Figure({ chart, isSmall, ...rest }) {
  const roles = rolesOf(chart);
  const along = chart.x_unit?.replace("cycles", "cycle") ?? `time (${zone()})`;
  const caption = [unitText(chart.unit), !isSmall && `by ${along}`].filter(Boolean).join(" ");
  return html`<figure class=${isSmall ? "small" : ""}>
    <figcaption>${chart.title} <small>${caption}</small></figcaption>
    ${roles.length
      ? html`<${Plot} key=${roles.join()} chart=${chart} roles=${roles} isSmall=${isSmall} label=${`${chart.title}, ${caption}`} ...${rest} />`
      : html`<p class="empty">Nothing is stored for this range.</p>`}
  </figure>`;
}

class Plot extends Component {
  componentDidMount() {
    this.plot = new uPlot(this.options(), this.data(), this.base);
    this.plot.root.querySelector("canvas").setAttribute("role", "img");
    this.plot.root.querySelector("canvas").setAttribute("aria-label", this.props.label);
    this.resizing = new ResizeObserver(() => requestAnimationFrame(this.fit));
    this.resizing.observe(this.base);
    addEventListener("themechange", this.redraw);
  }

  componentDidUpdate({ chart }) {
    if (chart !== this.props.chart) this.plot.setData(this.data());
  }

  componentWillUnmount() {
    removeEventListener("themechange", this.redraw);
    this.resizing.disconnect();
    this.plot.destroy();
  }

  fit = () => this.base && this.base.clientWidth !== this.plot.width && this.plot.setSize(this.size());
  redraw = () => this.plot.redraw(false);
  data = () => uPlot.join(this.props.roles.map((role) => this.props.chart.lines[role]));

  size() {
    const width = this.base.clientWidth;
    const isLow = this.props.isSmall || this.props.roles.includes("state");
    return { width, height: isLow ? 150 : width < 720 || !this.props.onZoom ? 240 : 300 };
  }

  xRange = (_, least, most) => {
    const [from, to] = [this.props.span[0] ?? least, this.props.span[1] ?? most];
    return from < to ? [from, to] : [from - 1, from + 1];
  };

  yRange = () => {
    const { chart, roles } = this.props;
    if (roles.includes("state")) return [0, 1.05];
    const scaling = roles.filter((role) => SETS_SCALE.includes(role));
    const values = (scaling.length ? scaling : roles).flatMap((role) => chart.lines[role][1]).concat(chart.threshold);
    const known = values.filter((value) => value !== null);
    const [least, most] = [Math.min(...known), Math.max(...known)];
    const margin = Math.max(0.14 * (most - least), 0.005 * Math.abs(most)) || 1;
    return [least - margin, most + margin];
  };

  options() {
    const { chart, roles, onZoom } = this.props;
    const axis = { font: FONT, stroke: colour("muted"), grid: { stroke: colour("grid"), width: 1 }, ticks: { show: false } };
    const value = (_, each) => (each === null ? UNKNOWN : `${number(each)} ${unitText(chart.unit)}`);
    const xValue = (_, x) => (x === null ? UNKNOWN : chart.x_unit ? number(x) : moment(x));
    const numbers = (_, ticks) => ticks.map((tick) => String(Number(tick.toPrecision(6))));
    const zoom = ({ select: { left, width } }) => {
      if (width > 5) onZoom(this.plot.posToVal(left, "x"), this.plot.posToVal(left + width, "x"));
      this.plot.setSelect({ width: 0, height: 0 }, false);
    };
    const [high, low] = ["high", "low"].map((role) => roles.indexOf(role) + 1);
    return {
      ...this.size(),
      padding: [14, 18, 0, 0],
      scales: { x: { time: !chart.x_unit, range: this.xRange }, y: { range: this.yRange } },
      axes: [
        { ...axis, space: 75, size: chart.x_unit ? 26 : 40, values: chart.x_unit ? numbers : TIME_TICKS },
        roles.includes("state")
          ? { ...axis, size: 72, splits: () => [0, 1], values: () => ["No alarm", "Offline"] }
          : { ...axis, size: 52, space: 24, values: numbers },
      ],
      series: [
        { label: chart.x_unit ? words(chart.x_unit) : "Time", value: xValue, class: "along" },
        ...roles.map((role) => ({ value, ...ROLES[role], ...(this.props.isSmall && { width: 1.25 }) })),
      ],
      bands: high && low ? [{ series: [high, low], fill: colour("band") }] : [],
      legend: { markers: { width: 0, fill: (plot, at) => plot.series[at].stroke(plot, at) } },
      cursor: { y: false, drag: { x: Boolean(onZoom), setScale: false }, bind: { dblclick: () => null } },
      hooks: { draw: [this.annotate], setSelect: onZoom ? [zoom] : [] },
    };
  }

  // The threshold, and the marks.
  annotate = (plot) => {
    const { ctx, bbox: { left, top, width, height } } = plot;
    const { threshold, marks, unit } = this.props.chart;
    const scale = uPlot.pxRatio;
    const rule = (name, x0, y0, x1, y1) => {
      ctx.strokeStyle = ctx.fillStyle = colour(name)();
      ctx.stroke(new Path2D(`M${x0} ${y0}L${x1} ${y1}`));
    };
    ctx.save();
    Object.assign(ctx, { lineWidth: scale, font: FONT.replace("12", 11 * scale), textAlign: "left", textBaseline: "bottom" });
    ctx.setLineDash([4 * scale, 4 * scale]);
    if (threshold !== null) {
      const y = plot.valToPos(threshold, "y", true);
      rule("fault", left, y, left + width, y);
      ctx.fillText(`End of life, ${number(threshold)} ${unitText(unit)}`, left + 6 * scale, y - 3 * scale);
    }
    let free = left;
    for (const [at, label] of marks) {
      const x = plot.valToPos(at, "x", true);
      rule("muted", x, top, x, top + height);
      if (x >= free) ctx.fillText(label, x - 6 * scale, top);
      free = Math.max(free, x >= free ? x + 28 * scale : 0);
    }
    ctx.restore();
  };

  render() {
    return html`<div class="plot"></div>`;
  }
}
