// The cost calculator's arithmetic. Each provider's rules arrive as data, in a billing.RateSheet, so that this also
// works in an exported file. A scenario has prefix, question, output, requests, interval (seconds) and marker.

const MIN_STORAGE_SECONDS = 60;
const NO_CACHE = "none", EXPLICIT_CACHE = "explicit";

// isCheaper ignores floating-point error, so that equal bills compare as equal.
const isCheaper = (usd, otherUSD) => usd < otherUSD * (1 - 1e-14);

function selectRates(sheet, {prefix, question}) {
  return sheet.long_rates && prefix + question > sheet.long_above_tokens ? sheet.long_rates : sheet.rates;
}

// countTokensByRate returns the input tokens of all the scenario's requests, by rate class.
function countTokensByRate(sheet, offer, {prefix, question, requests, interval, marker}) {
  const tokens = {input: 0, write: 0, read: 0};
  if (!offer || prefix + question < sheet.min_tokens) return {...tokens, input: requests * (prefix + question)};
  const matchingCase = offer.cases.find(one =>
    !!one.marker === marker && !!one.expired === interval >= offer.ttl_seconds &&
    !!one.has_question === question > 0 && !!one.under_minimum === prefix < sheet.min_tokens);
  [1, Math.min(requests - 1, 1), Math.max(requests - 2, 0)].forEach((requestCount, index) => {
    tokens[matchingCase.prefix[index]] += requestCount * prefix;
    tokens[matchingCase.question[index]] += requestCount * question;
  });
  return tokens;
}

// listBillLines itemizes a scenario under the named offer. Each line's rate is in dollars per million units.
function listBillLines(sheet, offerName, scenario) {
  const {prefix, question, output, requests, interval} = scenario, rates = selectRates(sheet, scenario);
  const lines = [];
  if (offerName === EXPLICIT_CACHE && prefix >= sheet.min_tokens) {
    const hours = Math.max(MIN_STORAGE_SECONDS, (requests - 1) * interval) / 3600;
    lines.push(
      {label: "Cache creation", units: prefix, rate: rates.input},
      {label: `Storage for ${formatDuration(36e5 * hours)}`, units: prefix, rate: rates.storage * hours},
      {label: "Cache reads", units: requests * prefix, rate: rates.read},
      {label: "Plain input", units: requests * question, rate: rates.input});
  } else {
    const offerIndex = sheet.offers.findIndex(offer => offer.name === offerName);
    const tokens = countTokensByRate(sheet, sheet.offers[offerIndex], scenario);
    lines.push(
      {label: "Cache writes", units: tokens.write, rate: rates.write[offerIndex]},
      {label: "Cache reads", units: tokens.read, rate: rates.read},
      {label: "Plain input", units: tokens.input, rate: rates.input});
  }
  lines.push({label: "Output", units: requests * output, rate: rates.output});
  return lines.filter(line => line.units > 0).map(line => ({...line, usd: line.units * line.rate / 1e6}));
}

const computeBill = (sheet, offerName, scenario) => sumBy(listBillLines(sheet, offerName, scenario), line => line.usd);

// findBreakEven returns the fewest requests for which getBill is below getOtherBill, or 0 if there is no such count.
function findBreakEven(getBill, getOtherBill) {
  const isCheaperAt = requests => isCheaper(getBill(requests), getOtherBill(requests));
  if (!isCheaperAt(MAX_COUNT)) return 0;
  let low = 1, high = MAX_COUNT;
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    if (isCheaperAt(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

const listOfferNames = sheet =>
  [...sheet.offers.map(({name}) => name), ...sheet.sells_explicit ? [EXPLICIT_CACHE] : []];

// findBestCase returns the cheapest offer and marker setting. A tie goes to no cache, then to the scenario's marker.
function findBestCase(sheet, scenario) {
  const candidates = [scenario.marker, !scenario.marker].flatMap(marker => [NO_CACHE, ...listOfferNames(sheet)].map(
    offerName => ({offerName, marker, usd: computeBill(sheet, offerName, {...scenario, marker})})));
  return candidates.reduce((best, other) => isCheaper(other.usd, best.usd) ? other : best);
}

function computeQuote(sheet, offerName, scenario) {
  const billFor = (name, changes) => requests => computeBill(sheet, name, {...scenario, ...changes, requests});
  const underMinimum = scenario.prefix < sheet.min_tokens;
  return {
    uncached: computeBill(sheet, NO_CACHE, scenario),
    asSent: computeBill(sheet, offerName, scenario),
    bestCase: findBestCase(sheet, scenario),
    breakEven: findBreakEven(billFor(offerName), billFor(NO_CACHE)),
    paddingBreakEven: underMinimum
      ? findBreakEven(billFor(offerName, {prefix: sheet.min_tokens}), billFor(offerName)) : 0,
  };
}

// explainNoReads says why no request of the scenario reads the cache. It returns null if one does.
function explainNoReads(sheet, offerName, scenario) {
  const hasReads = requests =>
    listBillLines(sheet, offerName, {...scenario, requests}).some(line => line.label === "Cache reads");
  if (hasReads(scenario.requests)) return null;
  const offer = sheet.offers.find(({name}) => name === offerName);
  if (scenario.prefix === 0) return "The requests share no prefix.";
  if (scenario.prefix < sheet.min_tokens) {
    return `The prefix is under this model's minimum of ${formatCount(sheet.min_tokens)} tokens.`;
  }
  if (scenario.interval >= offer.ttl_seconds) {
    return `The prefix expires after ${formatDuration(1000 * offer.ttl_seconds)}, before the next request.`;
  }
  if (hasReads(2)) return "There is no second request to read the prefix.";
  if (hasReads(3)) return "The first hit is the third request, since two must show the shared prefix.";
  return "With no cache marker after the prefix, it is never read.";
}
