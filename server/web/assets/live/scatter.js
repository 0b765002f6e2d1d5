// The chart of each request's time to first token against its as-sent bill, on logarithmic scales.

function addPolygon(path, first, ...rest) {
  path.moveTo(...first);
  for (const vertex of [...rest, first]) path.lineTo(...vertex);
}

// Sources differ by shape as well as by colour.
const MARKER_SHAPES = {
  slot(path, x, y, radius) {
    path.moveTo(x + radius, y);
    path.arc(x, y, radius, 0, 2 * Math.PI);
  },
  ram: (path, x, y, r) => path.rect(x - r * 0.9, y - r * 0.9, r * 1.8, r * 1.8),
  disk: (path, x, y, r) => addPolygon(path, [x, y - r * 1.3], [x + r * 1.3, y], [x, y + r * 1.3], [x - r * 1.3, y]),
  none: (path, x, y, r) => addPolygon(path, [x, y - r * 1.25], [x + r * 1.25, y + r], [x - r * 1.25, y + r]),
};

function listLogSplits(_, __, minimum, maximum) {
  const ratio = maximum / minimum, steps = ratio > 1000 ? [1] : ratio > 20 ? [1, 3] : [1, 2, 5];
  return Array.from({length: 16}, (_, power) => steps.map(step => step * 10 ** (power - 8)))
    .flat().filter(value => minimum <= value && value <= maximum);
}

function createMarkerPaths(source, chart, seriesIndex) {
  const path = new Path2D(), radius = remToPixels(0.27) * devicePixelRatio, occupiedCells = new Set();
  chart.data[seriesIndex].forEach((value, index) => {
    if (value === null) return;
    const x = chart.valToPos(chart.data[0][index], "x", true), y = chart.valToPos(value, "y", true);
    const cell = (x / radius | 0) << 16 | y / radius; // a marker on top of another costs time and adds nothing
    if (!occupiedCells.has(cell)) MARKER_SHAPES[source](path, x, y, radius);
    occupiedCells.add(cell);
  });
  return {fill: path, stroke: path};
}

class ScatterChart {
  #receipts = [];
  #sources = Object.keys(MARKER_SHAPES).reverse();
  #placeholder = createPlaceholder("Each request will be a point here.");
  #plot = h("plot-area.clickable", {
    role: "img", ariaLabel: "Time to first token against the as-sent bill. The request list has the same figures.",
    getOptions: () => this.#getOptions(),
  });

  // A logarithmic scale has no zero.
  static #getCost = receipt => Math.max(receipt.bill.as_sent_usd, 1e-7);
  static #getTTFT = receipt => Math.max(receipt.ttft_ms, 0.1);

  constructor(container) {
    setChildren(container, this.#placeholder, this.#plot, h("div.shapes", createLegend(SOURCE_NAMES)));
  }

  #getOptions() {
    const logScale = {distr: 3, range: (_, minimum, maximum) => [minimum / 1.6, maximum * 1.6]};
    const createSeries = source => ({
      fill: getColor(source), stroke: getColor("card"), width: 0.6, points: {show: false},
      paths: (chart, seriesIndex) => createMarkerPaths(source, chart, seriesIndex),
    });
    return {
      padding: [remToPixels(0.6), remToPixels(1.5), 0, 0], scales: {x: {time: false, ...logScale}, y: logScale},
      axes: [createXAxis(formatUSD, {splits: listLogSplits}), createYAxis(formatDuration, {splits: listLogSplits})],
      hooks: {init: [chart => chart.over.addEventListener("click", event => this.#openNearest(chart, event))]},
      series: [{}, ...this.#sources.map(createSeries)],
    };
  }

  #openNearest(chart, {offsetX, offsetY}) {
    const getDistance = receipt => Math.hypot(
      chart.valToPos(ScatterChart.#getCost(receipt), "x") - offsetX,
      chart.valToPos(ScatterChart.#getTTFT(receipt), "y") - offsetY);
    const nearest = this.#receipts.reduce((best, other) => getDistance(best) < getDistance(other) ? best : other);
    if (getDistance(nearest) < remToPixels(1)) openReceipt(nearest);
  }

  draw(receipts) {
    this.#receipts = receipts.toSorted((a, b) => ScatterChart.#getCost(a) - ScatterChart.#getCost(b));
    this.#plot.hidden = receipts.length === 0;
    this.#placeholder.hidden = receipts.length > 0;
    if (receipts.length === 0) return;
    const listTTFTs = source => this.#receipts.map(one => one.source === source ? ScatterChart.#getTTFT(one) : null);
    this.#plot.setData([this.#receipts.map(ScatterChart.#getCost), ...this.#sources.map(listTTFTs)]);
  }
}
