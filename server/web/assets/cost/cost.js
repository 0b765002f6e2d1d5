// The cost calculator's view.

const MAX_CURVE_POINTS = 50;

const findRateSheet = price => session.setup.rate_sheets.find(sheet => sheet.price === price);

function formatOffer(offerName) {
  const names = {[NO_CACHE]: "No cache", [EXPLICIT_CACHE]: "Explicit cache", auto: "Automatic"};
  return names[offerName] ?? `TTL of ${offerName}`;
}

// createRateTable lists a model's rates, each also as a multiple of the plain input rate.
function createRateTable(sheet, rates = sheet.rates) {
  const formatMultiple = rate => rates.input > 0 ? `${formatRounded(rate / rates.input)}×` : "";
  const createRow = (label, rate) => [label, formatUSD(rate), formatMultiple(rate)];
  return createTable(["Rate", "Per million tokens", "× input"], [
    createRow("Plain input", rates.input),
    ...sheet.offers.map(({ttl_seconds}, index) =>
      createRow(`Cache write, ${formatDuration(1000 * ttl_seconds)}`, rates.write[index])),
    createRow("Cache read", rates.read),
    ...sheet.sells_explicit ? [createRow("Storage, per hour", rates.storage)] : [],
    createRow("Output", rates.output),
  ]);
}

class CostView {
  #form = createFieldForm(() => this.show(),
    createSelectField("price", "Price", []),
    createTextField("prefix", "Shared prefix, tokens", "100K", parseTokenCount),
    createTextField("question", "Question, tokens", "0", parseTokenCount),
    createTextField("output", "Answer, tokens", "0", parseTokenCount),
    createTextField("requests", "Requests", "10", parsePositiveInteger),
    createTextField("interval", "Time between them", "1m", parseSeconds),
    createSelectField("offer", "Cache", []),
    createSelectField("marker", "Cache marker", [["true", "After the prefix"], ["false", "None"]]));

  constructor() {
    setChildren($("scenario"), this.#form);
  }

  show() {
    const {price, offer, marker} = this.#form.elements, isFirstDraw = price.length === 0;
    setOptions(price, session.setup.rate_sheets.map(sheet => [sheet.price, sheet.price]));
    if (isFirstDraw) price.value = session.setup.price;
    const sheet = findRateSheet(price.value);
    setOptions(offer, listOfferNames(sheet).map(name => [name, formatOffer(name)]));
    marker.disabled = !sheet.takes_markers;

    const values = readFields(this.#form);
    $("quote-invalid").hidden = values !== null;
    $("quote-results").hidden = values === null;
    if (!values) return;
    const scenario = {...values, marker: values.marker === "true"}, quote = computeQuote(sheet, offer.value, scenario);
    this.#drawQuote(sheet, scenario, quote);
    this.#drawSum(sheet, scenario, quote);
    this.#drawCurve(sheet, scenario, quote);
    this.#drawOtherPrices(scenario);
  }

  #applyChoice(price, {offerName, marker}) {
    const {elements} = this.#form;
    elements.price.value = price;
    this.show(); // lists that model's offers
    if (offerName !== NO_CACHE) elements.offer.value = offerName;
    elements.marker.value = marker;
    this.show();
    elements.offer.focus();
  }

  #drawQuote(sheet, scenario, {asSent, uncached, bestCase, breakEven, paddingBreakEven}) {
    const losesMoney = isCheaper(uncached, asSent);
    const saving = losesMoney ? "Caching loses money" : formatSaving(asSent, uncached);
    const markerChange = bestCase.marker === scenario.marker ? "" : bestCase.marker ? ", with a marker" : ", no marker";
    const bestLabel = formatOffer(bestCase.offerName) + markerChange;
    const canApplyBest = bestCase.offerName !== NO_CACHE && isCheaper(bestCase.usd, asSent);
    setChildren($("quote"),
      createFigure("Bill as sent", formatUSD(asSent), saving),
      createFigure("Best-case bill", formatUSD(bestCase.usd), canApplyBest
        ? h("button.link", {onclick: () => this.#applyChoice(sheet.price, bestCase)}, `Use: ${bestLabel}`) : bestLabel),
      createFigure("Uncached", formatUSD(uncached), "Every token at the plain rate"),
      createFigure("Break-even", breakEven ? formatPlural(breakEven, "request") : "Never",
        "The fewest for which caching is cheaper"));

    const noReadsReason = explainNoReads(sheet, scenario.offer, scenario);
    const exceedsContext = scenario.prefix + scenario.question > sheet.context_tokens;
    setChildren($("quote-warnings"),
      noReadsReason && h("p.notice", h("b", "Not cached. "), noReadsReason,
        paddingBreakEven > 0 && ` Padding it to the minimum pays from ${formatPlural(paddingBreakEven, "request")}.`),
      exceedsContext &&
        h("p.notice", `The prompt does not fit this model's context of ${formatCount(sheet.context_tokens)} tokens.`));
  }

  #drawSum(sheet, scenario, quote) {
    const rows = listBillLines(sheet, scenario.offer, scenario).map(({label, units, rate, usd}) =>
      [label, formatCount(units), `× ${formatUSD(rate)}`, formatUSD(usd)]);
    rows.push([h("b", "Bill as sent"), "", "", h("b", formatUSD(quote.asSent))]);
    setChildren($("sum"), createTable(["Item", "Tokens", "Per million", "Amount"], rows, "stackable"));

    const rates = selectRates(sheet, scenario);
    const notes = [
      sheet.min_tokens > 0 && `A prefix under ${formatCount(sheet.min_tokens)} tokens is not cached.`,
      rates === sheet.long_rates && `Long-context rates apply above ${formatCount(sheet.long_above_tokens)} tokens.`,
      sheet.peak_factor && `These are off-peak rates; peak hours cost ${sheet.peak_factor} times as much.`,
      sheet.note, `Prices were last checked on ${session.setup.prices_checked}.`,
    ];
    setChildren($("rates"), createRateTable(sheet, rates), h("p.quiet", notes.filter(Boolean).join(" ")));
  }

  #drawCurve(sheet, scenario, {asSent, bestCase}) {
    const pointCount = Math.min(scenario.requests, MAX_CURVE_POINTS);
    const x = Array.from({length: pointCount},
      (_, index) => 1 + Math.floor(index * (scenario.requests - 1) / Math.max(1, pointCount - 1)));
    const createSeries = (name, kind, offerName, marker) =>
      ({name, kind, values: x.map(requests => computeBill(sheet, offerName, {...scenario, marker, requests}))});
    const showsBestCase = isCheaper(bestCase.usd, asSent) && bestCase.offerName !== NO_CACHE;
    setChildren($("curve"), createChart({
      title: "Total bill", unit: "usd", x, x_title: "Requests",
      series: [
        createSeries("As sent", "accent", scenario.offer, scenario.marker),
        createSeries("Uncached", "baseline", NO_CACHE, scenario.marker),
        ...showsBestCase ? [createSeries("Best case", "text", bestCase.offerName, bestCase.marker)] : [],
      ],
    }));
  }

  // #drawOtherPrices uses the selected cache where a model sells it, and that model's default elsewhere.
  #drawOtherPrices(scenario) {
    const rows = session.setup.rate_sheets.filter(sheet => !sheet.historic).map(sheet => {
      const offerNames = listOfferNames(sheet), bestCase = findBestCase(sheet, scenario);
      const offerName = offerNames.includes(scenario.offer) ? scenario.offer : offerNames[0];
      const selectPrice = () => this.#applyChoice(sheet.price, {offerName, marker: scenario.marker});
      const createAmount = (usd, name) => [formatUSD(usd), h("span.quiet.line", formatOffer(name))];
      return [
        h("button.link", {value: sheet.price, ariaCurrent: sheet.price === scenario.price, onclick: selectPrice},
          sheet.price),
        formatUSD(computeBill(sheet, NO_CACHE, scenario)),
        createAmount(computeBill(sheet, offerName, scenario), offerName),
        createAmount(bestCase.usd, bestCase.offerName),
      ];
    });
    setChildren($("other-prices"), createTable(["Model", "Uncached", "As sent", "Best case"], rows, "stackable"));
  }
}
