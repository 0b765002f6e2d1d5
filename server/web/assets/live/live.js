// The live view. It keeps the receipts that the session delivers, and draws them while it is visible.

const MAX_RECEIPTS = 10_000;
const ROWS_PER_PAGE = 10;

// Listing the tree locks the index, so a busy server is asked less often. An idle one is asked too, since an
// eviction by another tenant's request leaves no receipt.
const TREE_INTERVAL_MS = {changed: 1000, busy: 5000, unchanged: 15_000};

class LiveView {
  receipts = []; // oldest first
  #update = null;
  #totals = [];
  #needsRedraw = true;
  #lossKey = null;      // lists only the requests with this loss
  #firstReceipt = null; // the first row, or null to follow the newest
  #treeTenants = [];
  #treeVersion = null;
  #treeTime = 0;
  #scatter = new ScatterChart($("scatter"));
  #tree = new PrefixTree();
  #totalsTable = new TotalsTable();

  constructor() {
    setChildren($("sources"), createLegend(SOURCE_NAMES));
    setChildren($("request-headings"), createRequestHeadings("Time"));
    $("newer").onclick = () => this.#turnPage(-ROWS_PER_PAGE);
    $("older").onclick = () => this.#turnPage(ROWS_PER_PAGE);
    $("clear-filter").onclick = () => this.#selectLoss(null);
    $("tenant").onchange = () => {
      this.#selectLoss(null);
      this.#treeTime = 0;
      this.#refreshTree();
    };
  }

  show() {
    this.#needsRedraw = true;
    this.#draw();
  }

  // applyUpdate takes a response of the live route. Receipts from before a restart of the server stay listed.
  applyUpdate(update) {
    this.#update = update;
    if (update.totals) {
      const byID = new Map([...this.receipts, ...update.receipts].map(receipt => [receipt.id, receipt]));
      this.receipts = [...byID.values()].slice(-MAX_RECEIPTS);
      this.#totals = update.totals;
      this.#needsRedraw = true;
    }
    if (!$("view-live").hidden) this.#draw();
  }

  #draw() {
    if (!this.#update) return;
    if (this.#needsRedraw) this.drawReceipts();
    else if (this.#update.running.length > 0 || $("running").firstChild) this.#drawRequests();
    this.#needsRedraw = false;
    this.#drawTiers();
    this.#tree.updateCountdowns(1000 * this.#update.ttl_seconds);
    this.#refreshTree();
  }

  drawReceipts() {
    const receipts = this.#filterByTenant(this.receipts);
    this.#drawTenantMenu();
    this.#drawFigures(receipts);
    this.#drawRequests();
    drawLosses(receipts, this.#lossKey, key => this.#selectLoss(key));
    this.#totalsTable.draw(this.#totals);
    $("totals-scope").textContent = `${formatPlural(this.#totals[0]?.requests ?? 0, "request")}` +
      `${session.setup.owner ? " of all tenants" : ""}, by this model's token counts`;
    this.#scatter.draw(receipts);
  }

  #filterByTenant(requests) {
    const tenant = $("tenant").value;
    return tenant ? requests.filter(request => request.tenant === tenant) : requests;
  }

  #drawTenantMenu() {
    const labels = new Set([...this.receipts.map(receipt => receipt.tenant), ...this.#treeTenants, $("tenant").value]);
    labels.delete("");
    setOptions($("tenant"), [["", "All tenants"], ...[...labels].sort().map(label => [label, `Tenant ${label}`])]);
    $("tenant").hidden = !session.setup.owner || labels.size === 0;
  }

  #drawTiers() {
    const {stats} = this.#update;
    const formatTier = (name, used, budget) => budget > 0 && `${name} ${formatBytes(used)} of ${formatBytes(budget)}`;
    $("tiers").textContent = !stats ? "" : [
      formatTier("RAM", stats.ram_bytes, stats.ram_budget_bytes),
      formatTier("Disk", stats.disk_bytes, stats.disk_budget_bytes),
    ].filter(Boolean).join(" · ");
  }

  #refreshTree = coalesceCalls(async () => {
    const {instance, stats, running} = this.#update, tenant = $("tenant").value;
    const version = JSON.stringify([instance, this.receipts.at(-1)?.id, stats]);
    const state = version === this.#treeVersion ? "unchanged" : running.length > 0 ? "busy" : "changed";
    if (Date.now() < this.#treeTime + TREE_INTERVAL_MS[state]) return;
    const tree = await getJSON("tree", {tenant}).catch(ignoreConnectionError);
    if (!tree) return;
    await pointerReleased;
    this.#treeTenants = tree.tenants;
    this.#drawTenantMenu();
    this.#tree.draw(tree, !tenant && tree.tenants.length > 1);
    this.#tree.updateCountdowns(1000 * this.#update.ttl_seconds);
    this.#treeVersion = version;
    this.#treeTime = tenant === $("tenant").value ? Date.now() : 0;
  });

  #drawFigures(receipts) {
    const sumField = getValue => sumBy(receipts, getValue), hasReceipts = receipts.length > 0;
    const formatMedian = field => formatDuration(computeMedian(receipts.map(receipt => receipt[field])));
    const promptTokens = sumField(one => one.prompt_tokens), reusedTokens = sumField(one => one.reused_tokens);
    const savedMs = sumField(one => one.source === "none" ? 0 : one.cold_ttft_ms - one.ttft_ms);
    const scope = (this.receipts.length === MAX_RECEIPTS ? "the last " : "") + formatPlural(receipts.length, "request");
    setChildren($("figures"),
      createFigure("Prompt tokens reused", promptTokens ? formatPercent(reusedTokens / promptTokens) : "–",
        `${formatCount(reusedTokens)} of ${formatCount(promptTokens)}`),
      createFigure("Median first token", hasReceipts ? formatMedian("ttft_ms") : "–",
        hasReceipts ? `${formatMedian("cold_ttft_ms")} without the cache` : "No requests yet"),
      createFigure("Time saved", formatDuration(Math.max(0, savedMs)), `over ${scope}`),
      this.#createBillFigures(receipts));
  }

  // The server's totals cover more requests than the page keeps, but only receipts can be filtered by tenant.
  #createBillFigures(receipts) {
    const bills = $("tenant").value
      ? receipts.map(receipt => ({...receipt.bill, requests: 1}))
      : this.#totals.filter(total => total.on_receipts).map(({price, on_receipts}) => ({...on_receipts, price}));
    const formatSum = field => formatUSD(sumBy(bills, bill => bill[field]));
    const prices = [...new Set(bills.map(bill => bill.price))];
    const price = prices.length > 1 ? `${prices.length} models' prices` : prices[0] ?? session.setup.price;
    return [
      createFigure("Bill as sent", formatSum("as_sent_usd"),
        `${formatPlural(sumBy(bills, bill => bill.requests), "request")} at ${price}`),
      createFigure("Best-case bill", formatSum("billed_usd"), `${formatSum("uncached_usd")} uncached`),
    ];
  }

  // #listReceipts returns the receipts that pass both filters, newest first.
  #listReceipts() {
    const hasSelectedLoss = receipt => listLosses(receipt).some(loss => loss.key === this.#lossKey);
    return this.#filterByTenant(this.receipts).filter(one => !this.#lossKey || hasSelectedLoss(one)).reverse();
  }

  #drawRequests() {
    const listed = this.#listReceipts(), offset = Math.max(0, listed.indexOf(this.#firstReceipt));
    const page = listed.slice(offset, offset + ROWS_PER_PAGE), finishedIDs = new Set(page.map(one => one.id));
    const allRunning = this.#filterByTenant(this.#update.running).filter(request => !finishedIDs.has(request.id));
    const running = allRunning.slice(0, ROWS_PER_PAGE).reverse(), unlistedCount = allRunning.length - running.length;

    // The strips share a scale, except that one far longer than the median is compressed to fit.
    const lengths = [...running, ...page].map(request => request.prompt_tokens);
    const sharedScale = Math.min(Math.max(...lengths), 4 * computeMedian(lengths));
    const getScale = request => Math.max(sharedScale, request.prompt_tokens);
    setChildren($("running"), unlistedCount > 0 && h("p.quiet", `${formatCount(unlistedCount)} more are in progress.`),
      running.map(request => createRunningRow(request, getScale(request))));
    setChildrenKeepingFocus($("requests"),
      page.map(receipt => createRequestRow(receipt, formatTime(new Date(receipt.time)), getScale(receipt))),
      lengths.length === 0 &&
        (this.receipts.length > 0 ? createPlaceholder("No request matches.") : createExampleRequest()));

    const range = `${formatCount(offset + 1)} to ${formatCount(offset + page.length)} of ${formatCount(listed.length)}`;
    $("request-headings").hidden = lengths.length === 0;
    $("paging").hidden = this.receipts.length === 0;
    $("range").textContent = page.length === 0 ? "" : this.#lossKey ? `${this.#lossKey}: ${range}` : range;
    $("newer").ariaDisabled = offset === 0;
    $("older").ariaDisabled = offset + ROWS_PER_PAGE >= listed.length;
    $("clear-filter").hidden = !this.#lossKey;
  }

  #turnPage(rowCount) {
    const listed = this.#listReceipts(), offset = Math.max(0, listed.indexOf(this.#firstReceipt)) + rowCount;
    if (offset < listed.length) this.#firstReceipt = offset > 0 ? listed[offset] : null;
    this.#drawRequests();
  }

  #selectLoss(key) {
    this.#lossKey = key;
    this.#firstReceipt = null;
    this.drawReceipts();
  }
}
