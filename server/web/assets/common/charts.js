// Charts. Lines and points are drawn by uPlot, with colours read from the style sheet. Bars are plain elements.

const remToPixels = rem => rem * parseFloat(getComputedStyle(document.documentElement).fontSize);
const getColor = name => getComputedStyle(document.body).getPropertyValue(`--${name}`);

// A PlotElement owns one uPlot chart while it is in the document, and rebuilds it when its size changes.
class PlotElement extends HTMLElement {
  #chart = null;
  #observer = new ResizeObserver(() => this.rebuild());

  connectedCallback() {
    this.#observer.observe(this);
  }

  disconnectedCallback() {
    this.#observer.disconnect();
    this.#destroyChart();
  }

  #destroyChart() {
    this.#chart?.destroy();
    this.#chart = null;
  }

  rebuild() {
    this.#destroyChart();
    if (!this.clientWidth || !this.data) return;
    const defaults = {width: this.clientWidth, height: this.clientHeight, legend: {show: false}, cursor: {show: false}};
    this.#chart = new uPlot({...defaults, ...this.getOptions()}, this.data, this);
  }

  setData(data) {
    this.data = data;
    if (this.#chart) this.#chart.setData(data);
    else this.rebuild();
  }
}
customElements.define("plot-area", PlotElement);

const AXIS_FONT_REM = 0.82;

// estimateLabelWidth is an upper bound in pixels: no digit is wider than 0.66 em.
const estimateLabelWidth = label => 0.66 * remToPixels(AXIS_FONT_REM) * label.length;

function createAxis(options) {
  // uPlot scales only whole pixel sizes.
  const font = `${Math.round(remToPixels(AXIS_FONT_REM))}px ${getComputedStyle(document.body).fontFamily}`;
  return {
    font, labelFont: font, stroke: getColor("quiet"), labelSize: remToPixels(1.3), filter: (_, splits) => splits,
    grid: {stroke: getColor("line"), width: 1}, ticks: {show: false}, ...options,
  };
}

// createXAxis omits each label that would overlap the previous one or cross the chart's right edge.
function createXAxis(format, options) {
  const formatSplits = (chart, splits) => {
    let previousRight = -Infinity;
    return splits.map(value => {
      const label = format(value), halfWidth = estimateLabelWidth(label) / 2;
      const center = chart.valToPos(value, "x", true) / uPlot.pxRatio;
      if (center - halfWidth < previousRight || center + halfWidth > chart.width) return "";
      previousRight = center + halfWidth + remToPixels(0.5);
      return label;
    });
  };
  return createAxis({values: formatSplits, size: remToPixels(1.8), space: remToPixels(4), ...options});
}

// createYAxis is as wide as its longest label.
function createYAxis(format, options) {
  return createAxis({
    values: (_, splits) => splits.map(format), space: remToPixels(2.5), gap: 8,
    size: (_, labels) => remToPixels(0.8) + Math.max(0, ...(labels ?? []).map(estimateLabelWidth)), ...options,
  });
}

// A series without a `kind` takes these by index. The first is the baseline that the others are compared with.
const SERIES_KINDS = ["baseline", "accent"];

// createChart draws bars over spec.labels, or lines over spec.x.
function createChart(spec) {
  const series = spec.series.map((one, index) => ({kind: SERIES_KINDS[index], ...one}));
  const legend = series.length > 1 && h("ul.legend", series.map(one => createLegendItem(one.kind, one.name)));
  const body = (spec.labels ? createBars : createLines)({...spec, series}, UNIT_FORMATTERS[spec.unit]);
  return h("figure", h("figcaption.head", h("b", spec.title), legend), body);
}

function createBars({labels, series}, format) {
  const maximum = Math.max(...series.flatMap(one => one.values));
  return h("div.bars", labels.map((label, index) => h("div.bar-group", h("span.bar-label", label),
    series.map(one => [
      createMeter(one.values[index] / maximum, one.kinds?.[index] ?? one.kind),
      h("span.right", {title: one.name}, format(one.values[index])),
    ]))));
}

function createLines({x, x_title, series}, format) {
  const createSeriesOptions = ({kind}) => ({
    stroke: getColor(kind), width: 3, pxAlign: 0, dash: kind === "baseline" ? [10, 6] : [],
    points: {show: x.length <= 20, size: 8, fill: getColor(kind)},
  });
  const describeSeries = ({name, values}) =>
    `${name}: ${format(values[0])} at ${x[0]}, ${format(values.at(-1))} at ${x[values.length - 1]}`;
  const xRange = x.length > 1 ? [x[0], x.at(-1)] : [x[0] - 1, x[0] + 1];
  return h("plot-area", {
    role: "img", ariaLabel: series.map(describeSeries).join(". "),
    data: [x, ...series.map(one => x.map((_, index) => one.values[index] ?? null))],
    getOptions: () => ({
      padding: [remToPixels(0.8), remToPixels(1.4), 0, 0],
      scales: {x: {time: false, range: xRange}, y: {range: (_, __, maximum) => [0, maximum * 1.08 || 1]}},
      axes: [
        createXAxis(value => Number.isInteger(value) ? formatCount(value) : "", {label: x_title}),
        createYAxis(format),
      ],
      series: [{}, ...series.map(createSeriesOptions)],
    }),
  });
}
