// One request's receipt, in a dialog.

function createMissSection(miss) {
  const location = [` at token ${formatCount(miss.token)}`, miss.where && [" in ", h("code", miss.where)]];
  const loss = `${formatPlural(miss.lost_tokens, "token")}, ${formatDuration(1000 * (miss.lost_seconds ?? 0))} ` +
    `and ${formatUSD(miss.lost_usd ?? 0)} of the best-case bill.`;
  return h("section.miss",
    h("h3", formatMiss(miss), h("span.quiet", location)),
    h("p", miss.detail),
    (miss.before || miss.now) && createDifference(miss.before ?? "", miss.now ?? ""),
    miss.lost_tokens > 0 && h("p", h("b", "Lost: "), loss),
    miss.fix && h("p", h("b", "Fix: "), miss.fix));
}

function createAdviceSection({advice, advice_code, advice_usd}) {
  return h("section.miss",
    h("h3", formatCode(advice_code), h("span.quiet", " at the provider")), h("p", advice),
    advice_usd > 0 && h("p", h("b", "Lost: "), `${formatUSD(advice_usd)} of the bill as sent.`));
}

function createPhaseChart(receipt) {
  const phases = Object.entries(receipt.phases_ms);
  return createChart({
    title: "Phases before the first token", unit: "ms", labels: phases.map(([name]) => formatCode(name)),
    series: [{values: phases.map(([, ms]) => ms), kinds: phases.map(([name]) => name === "prefill" ? "none" : null)}],
  });
}

// openReceipt shows a receipt, followed by any extra sections.
function openReceipt(receipt, ...extraSections) {
  const {bill, source} = receipt;
  const subtitle = [
    formatTime(new Date(receipt.time)), receipt.model + (receipt.synthetic ? " (random weights)" : ""),
    receipt.protocol, `tenant ${receipt.tenant}`,
  ];
  const sourceNote = source === "none" ? "" : `, from ${formatSource(source)}`;
  openDialog("Receipt", subtitle.join(" · "),
    createReceiptStrip(receipt),
    h("dl.figures",
      createFigure(receipt.reuse_inferred ? "Reused, inferred" : "Reused", formatCount(receipt.reused_tokens),
        `of ${formatPlural(receipt.prompt_tokens, "token")}${sourceNote}`),
      createFigure("First token", formatDuration(receipt.ttft_ms),
        `${formatDuration(receipt.cold_ttft_ms)} cold, ${receipt.cold_ttft_basis}`),
      createFigure("Bill as sent", formatUSD(bill.as_sent_usd), `at ${bill.price}`),
      createFigure("Best-case bill", formatUSD(bill.billed_usd), `${formatUSD(bill.uncached_usd)} uncached`)),
    receipt.miss && createMissSection(receipt.miss),
    bill.advice && createAdviceSection(bill),
    createPhaseChart(receipt),
    extraSections,
    h("details", h("summary", "JSON"), h("pre", JSON.stringify(receipt, null, 2))));
}
