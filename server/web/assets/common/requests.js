// Requests as rows of a list.

const BILL_DESCRIPTIONS = {
  asSent: "What the provider would charge for the request exactly as it was sent",
  bestCase: "An estimate, in whole blocks, with well-placed cache markers. A first request pays for the cache write.",
};

// createStrip draws a prompt's parts, given as [kind, tokens] pairs, on a scale of scaleTokens.
function createStrip(parts, scaleTokens, description) {
  const blockCount = Math.max(1, Math.ceil(scaleTokens / BLOCK_TOKENS));
  return h("span.strip", {role: "img", title: description, style: {"--blocks": blockCount}},
    parts.map(([kind, tokens]) =>
      tokens > 0 && h(`i.${kind}`, {style: {width: `${100 * tokens / BLOCK_TOKENS / blockCount}%`}})));
}

function createReceiptStrip({source, prompt_tokens, reused_tokens}, scaleTokens = prompt_tokens) {
  const computed = prompt_tokens - reused_tokens;
  return createStrip([[source, reused_tokens], ["none", computed]], scaleTokens,
    `${formatPlural(reused_tokens, "token")} reused, ${formatCount(computed)} computed`);
}

// hasProviderLoss reports whether a bill has advice that would lower it.
const hasProviderLoss = bill => Boolean(bill.advice_code) && bill.advice_usd > 0;

function createRequestHeadings(labelHeading) {
  return h("div.request.headings", {ariaHidden: true},
    h("span.label", labelHeading), h("span.strip-heading", "Prompt tokens"), h("span.source", "Reused"),
    h("span.ttft", "First token"), h("span.as-sent", {title: BILL_DESCRIPTIONS.asSent}, "As sent"),
    h("span.best-case", {title: BILL_DESCRIPTIONS.bestCase}, "Best case"), h("span.reason", "Miss"));
}

function createRequestRow(receipt, label, scaleTokens, onclick = () => openReceipt(receipt)) {
  const {bill, miss, source} = receipt;
  const reusedShare = formatPercent(Math.floor(100 * receipt.reused_tokens / receipt.prompt_tokens) / 100);
  const providerLoss = !miss?.fix && hasProviderLoss(bill) && formatCode(bill.advice_code);
  return h("button.request", {value: receipt.id, onclick},
    h("span.label", label), createReceiptStrip(receipt, scaleTokens),
    h("span.source.quiet", source === "none" ? "Cold" : `${reusedShare} ${formatSource(source)}`),
    h("b.ttft", formatDuration(receipt.ttft_ms)),
    h("span.as-sent.quiet", formatUSD(bill.as_sent_usd)), h("span.best-case.quiet", formatUSD(bill.billed_usd)),
    h(`span.reason.${miss?.fix || providerLoss ? "fixable" : "quiet"}`, providerLoss || formatMiss(miss)));
}

// createRunningRow shows a request that has no receipt yet. Its strip fills as the prefill proceeds.
function createRunningRow(request, scaleTokens) {
  const {prompt_tokens, reused_tokens, processed_tokens} = request;
  const doneTokens = reused_tokens + processed_tokens;
  const progress = `${formatCount(doneTokens)} of ${formatPlural(prompt_tokens, "token")}`;
  const descriptions = {
    queued: "Queued", prefill: `Prefill: ${progress}`,
    decode: `Decode: ${formatPlural(request.output_tokens, "token")} written`,
  };
  const parts = [["slot", reused_tokens], ["none", processed_tokens], ["pending", prompt_tokens - doneTokens]];
  return h("div.request.running", h("span.label", formatTime(new Date(request.time))),
    createStrip(parts, scaleTokens, progress), h("span.phase", descriptions[request.phase]));
}
