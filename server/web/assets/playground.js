// The playground: a prompt's tokens and blocks as it is edited, and a race on the engine.

const INSPECT_DEBOUNCE_MS = 150;
const REINSPECT_INTERVAL_MS = 2000;
const MAX_LARGE_CELLS = 160;
const BLOCK_KEY_STEPS = {
  ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -50, PageUp: 50, Home: -Infinity, End: Infinity,
};

// createSamplePrompt returns about 1,500 tokens: above most providers' minimum, and slow enough to time.
function createSamplePrompt() {
  const topics = ["loans", "renewals", "fines", "study rooms", "printing", "the archive", "opening hours", "maps"];
  const branches = ["central", "harbour", "university", "mobile"];
  const rules = branches.flatMap(branch => topics.map(topic =>
    `When a reader of the ${branch} branch asks about ${topic}, answer in two sentences at most, ` +
    "name the desk that deals with it, and never guess at a rule that you have not been given."));
  return ["You are the help desk of the town library.", ...rules.map((rule, i) => `${i + 1}. ${rule}`)].join("\n");
}

async function inspectDraft(draft) {
  const [inspection] = await Array.fromAsync(streamEvents("inspect", draft));
  if (!inspection) throw new ConnectionError("The response ended before the prompt's tokens.");
  return inspection;
}

// A RaceLane shows one request of the playground while it runs.
class RaceLane {
  #bar = h("div", createMeter(0, "none"));
  #time = h("b.time");
  #answer = h("p.answer");
  #summary = h("div.lane-summary");

  constructor(name) {
    this.element = h("div.lane", h("b", name), this.#bar, this.#time, this.#summary, this.#answer);
  }

  // run sends draft and returns its receipt. The bar's full width is coldReceipt's time, if one is given.
  async run(draft, coldReceipt) {
    const startTime = performance.now();
    const timer = setInterval(() => this.#time.textContent = formatDuration(performance.now() - startTime), 100);
    try {
      for await (const {progress, text, receipt} of streamEvents("complete", draft)) {
        if (progress && !coldReceipt) setChildren(this.#bar, createMeter(progress.processed / progress.total, "none"));
        if (text) {
          clearInterval(timer);
          this.#answer.append(text);
        }
        if (receipt) {
          this.#drawReceipt(receipt, coldReceipt?.ttft_ms ?? receipt.cold_ttft_ms);
          return receipt;
        }
      }
      throw new Error("The response ended before its receipt.");
    } catch (error) {
      this.#time.textContent = "Failed"; // the elapsed time would read as a time to first token
      throw error;
    } finally {
      clearInterval(timer);
    }
  }

  #drawReceipt(receipt, coldMs) {
    const {bill, reused_tokens, prompt_tokens} = receipt;
    this.#time.textContent = formatDuration(receipt.ttft_ms);
    setChildren(this.#bar, createMeter(receipt.ttft_ms / coldMs, receipt.source));
    setChildren(this.#summary,
      h("button.link", {onclick: () => openReceipt(receipt)},
        `${formatCount(reused_tokens)} of ${formatCount(prompt_tokens)} tokens reused`),
      h("span.quiet", `${formatUSD(bill.as_sent_usd)} as sent, ${formatUSD(bill.billed_usd)} best case, ` +
        `${formatUSD(bill.uncached_usd)} uncached`));
  }
}

class PlaygroundView {
  #salt = "";        // a race takes a new one, so that its first request is cold
  #sentDraft = null; // the prompt that was last sent
  #inspection = null;
  #invalidatedEnd = 0; // the blocks from the cached prefix up to this index are invalidated
  #selectedBlock = 0;
  #isRunning = false;
  #connectionFailed = false;
  #drawnState = "";

  constructor() {
    $("system").value = createSamplePrompt();
    $("user").value = "How do I renew a book?";
    let debounceTimer;
    $("draft").oninput = () => {
      showError(null);
      clearTimeout(debounceTimer);
      debounceTimer = setTimeout(this.show, INSPECT_DEBOUNCE_MS);
    };
    $("draft").onsubmit = event => {
      event.preventDefault();
      this.#sendDraft(event.submitter === $("race"));
    };
    $("add-time").onclick = () => {
      $("system").value = `Time: ${formatTime(new Date())}\n${$("system").value.replace(/^Time: .*\n/, "")}`;
      $("system").scrollTop = 0;
      this.show();
    };
    $("blocks").onclick = ({target}) => target.dataset.block && this.#selectBlock(Number(target.dataset.block));
    $("blocks").onkeydown = event => {
      if (!BLOCK_KEY_STEPS[event.key] || !this.#inspection) return;
      event.preventDefault();
      this.#selectBlock(this.#selectedBlock + BLOCK_KEY_STEPS[event.key]);
    };
    // Cached blocks expire and are evicted with no event in the page.
    setInterval(() => {
      const mayBeStale = this.#inspection?.cached_blocks > 0 || this.#invalidatedEnd > 0 || this.#connectionFailed;
      if (mayBeStale && !document.hidden && !$("view-playground").hidden && !this.#isRunning) this.show();
    }, REINSPECT_INTERVAL_MS);
  }

  #readDraft() {
    return {model: $("model").value, system: $("system").value, user: $("user").value, salt: this.#salt};
  }

  // show compares the draft with what the server has cached now. It keeps no history, so an undone edit leaves none.
  show = coalesceCalls(async () => {
    const draft = this.#readDraft(), sentDraft = this.#sentDraft?.model === draft.model ? this.#sentDraft : null;
    const isEdited = sentDraft !== null && JSON.stringify(draft) !== JSON.stringify(sentDraft);
    const drafts = isEdited ? [draft, sentDraft] : [draft];
    const inspections = await Promise.all(drafts.map(inspectDraft)).catch(ignoreConnectionError);
    const state = JSON.stringify([inspections, sentDraft]);
    this.#connectionFailed = inspections === null;
    if (this.#connectionFailed || state === this.#drawnState) return;
    this.#drawnState = state;
    await pointerReleased;
    const [current] = inspections, sent = sentDraft && inspections.at(-1), previous = this.#inspection;
    this.#inspection = current;
    this.#invalidatedEnd = Math.min(sent?.cached_blocks ?? 0, current.hashes.length);
    this.#drawVerdict(sent, isEdited);
    this.#drawBlocks();

    const firstChanged = previous ? countCommonPrefix(previous.hashes, current.hashes) : Infinity;
    const hashChanged = firstChanged < Math.min(previous?.hashes.length ?? 0, current.hashes.length);
    this.#selectBlock(hashChanged ? firstChanged : this.#selectedBlock, hashChanged);
  });

  #drawVerdict(sent, isEdited) {
    const {tokens, hashes, cached_blocks} = this.#inspection, invalidated = this.#invalidatedEnd - cached_blocks;
    let note = h("span.line", "Edit the prompt to see which blocks that invalidates.");
    if (!sent) {
      note = h("span.line", "Send the prompt, then edit it to see which blocks that invalidates.");
    } else if (sent.cached_blocks === 0 && sent.hashes.length > 0) {
      note = h("b.line", "The prompt that you sent is no longer cached: it expired or was evicted.");
    } else if (invalidated > 0) {
      note = h("b.fixable.line",
        `The edit invalidates ${formatPlural(invalidated, "block")}, from block ${formatCount(cached_blocks)} on.`);
    } else if (isEdited) {
      note = h("b.line", "The edit invalidates no cached block.");
    }
    setChildren($("verdict"), h("b", formatPlural(tokens.length, "token")),
      ` in ${formatPlural(hashes.length, "full block")}, ${formatCount(cached_blocks)} of them cached. `, note);
  }

  #getBlockKind(index) {
    if (index < this.#inspection.cached_blocks) return this.#inspection.source;
    return index < this.#invalidatedEnd ? "changed" : "none";
  }

  #drawBlocks() {
    const {tokens, cached_blocks, source} = this.#inspection, blockCount = Math.ceil(tokens.length / BLOCK_TOKENS);
    const cachedItem = cached_blocks > 0 ? {[source]: `Cached: ${formatSource(source)}`} : {slot: "Cached"};
    setChildren($("block-legend"), createLegend({...cachedItem, changed: "Invalidated", none: "To compute"}));
    $("blocks").classList.toggle("dense", blockCount > MAX_LARGE_CELLS);
    $("blocks").ariaValueMax = blockCount - 1;
    const cells = document.createDocumentFragment();
    for (let index = 0; index < blockCount; index++) {
      cells.appendChild(h(`i.${this.#getBlockKind(index)}`)).dataset.block = index;
    }
    setChildren($("blocks"), cells);
  }

  // #selectBlock shows the tokens of one block and the next, however long the prompt is.
  #selectBlock(index, scrollToBlock = true) {
    const cells = $("blocks").children, selected = Math.max(0, Math.min(index, cells.length - 1));
    cells[this.#selectedBlock]?.classList.remove("selected");
    cells[selected]?.classList.add("selected");
    this.#selectedBlock = selected;
    $("blocks").ariaValueNow = selected;
    if (scrollToBlock) $("blocks").scrollTop = (cells[selected]?.offsetTop ?? 0) - $("blocks").clientHeight / 2;
    const shown = [selected, selected + 1].filter(one => one < cells.length);
    setChildren($("tokens"), shown.map(one => this.#createBlockDetail(one)));
  }

  #createBlockDetail(index) {
    const {tokens, pieces, hashes} = this.#inspection, start = index * BLOCK_TOKENS;
    const formula = hashes[index]
      ? `${hashes[index]} = hash(${hashes[index - 1] ?? "root"}, ${BLOCK_TOKENS} tokens)`
      : "not full, so it has no hash";
    const createPiece = (piece, offset) =>
      h("span", {title: `Token ${start + offset}, id ${tokens[start + offset]}`}, showControlCharacters(piece));
    return h("section.block",
      h("h3", h(`i.swatch.${this.#getBlockKind(index)}`), `Block ${formatCount(index)} `, h("code.quiet", formula)),
      h("p.pieces", pieces.slice(start, start + BLOCK_TOKENS).map(createPiece)));
  }

  #setRunning(isRunning) {
    this.#isRunning = isRunning;
    for (const id of ["race", "send"]) $(id).ariaDisabled = isRunning;
  }

  // #sendDraft sends the prompt once, or twice on an empty cache. The two run in turn, so neither slows the other.
  async #sendDraft(isRace) {
    if (this.#isRunning) return;
    this.#setRunning(true);
    showError(null);
    if (isRace) this.#salt = `playground ${crypto.getRandomValues(new Uint32Array(3))}`;
    const draft = this.#readDraft(), lanes = (isRace ? ["Cold", "Warm"] : ["Sent"]).map(name => new RaceLane(name));
    setChildren($("lanes"), lanes.map(lane => lane.element));
    setChildren($("race-result"));
    $("race-card").hidden = false;
    $("race-card").scrollIntoView({block: "nearest"});
    try {
      const receipts = [];
      for (const lane of lanes) receipts.push(await lane.run(draft, receipts[0]));
      if (isRace) this.#drawRaceResult(...receipts);
      this.#sentDraft = draft;
      await this.show();
    } catch (error) {
      showError(error);
    }
    this.#setRunning(false);
  }

  #drawRaceResult(cold, warm) {
    const {as_sent_usd, uncached_usd, advice, price} = warm.bill, savedShare = 1 - as_sent_usd / uncached_usd;
    setChildren($("race-result"), h("b", `Warm was ${formatRounded(cold.ttft_ms / warm.ttft_ms)}× as fast`),
      savedShare > 0 ? `, and ${formatPercent(savedShare)} cheaper than uncached at ${price}.` : `. ${advice ?? ""}`);
  }
}
