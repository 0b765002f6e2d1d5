// Lesson: prefill, decode, and the work that the KV cache saves.

const GRID_OUTPUT_TOKENS = 10;
const CHART_OUTPUT_TOKENS = 40; // enough for the quadratic curve to bend visibly
const FRAME_INTERVAL_MS = 650;

// Frame 0 is empty, each of the next TOY.layerCount fills one layer of the prefill, and each later one decodes.
const LAST_FRAME = TOY.layerCount + GRID_OUTPUT_TOKENS - 1;

function describeFrame(frame, step, prompt, useCache) {
  if (frame === 0) return "Nothing is computed yet. Press Play or Step.";
  if (frame <= TOY.layerCount) {
    const work = prompt.length === 1 ? "the one prompt token is computed"
      : `all ${prompt.length} prompt tokens are computed together`;
    return `Prefill, layer ${frame}: ${work}.` +
      (frame === TOY.layerCount ? ` The last column gives the first output token, “${step.token.text}”.` : "");
  }
  const work = useCache
    ? `one new column is computed, and the cache supplies the ${formatPlural(step.start, "column")} before it`
    : `nothing was kept, so all ${step.end} columns are computed again`;
  return `Decode: ${work}. It writes “${step.token.text}”.`;
}

class DecodeDemo {
  #timer = null;
  #slider = h("input", {
    type: "range", name: "frame", ariaLabel: "Step", min: 0, max: LAST_FRAME, value: 0, oninput: () => this.#pause(),
  });
  #playButton = h("button.primary.play", {onclick: () => this.#timer ? this.#pause() : this.#play()}, "Play");
  #cacheToggle = createCheckbox("cache", "Keep the KV cache", true, () => this.redraw());
  #caption = h("p.caption", {role: "status"});
  #grid = h("div");
  #results = h("div");
  #comparison = h("div");
  #runs = null; // {promptText, cached, uncached}

  constructor() {
    const stepOnce = () => {
      this.#slider.stepUp();
      this.#pause();
    };
    Object.assign(this, createToyDemo(prompt => this.#draw(prompt),
      h("div.row",
        this.#playButton, h("button.step-once", {onclick: stepOnce}, "Step"), this.#slider, this.#cacheToggle),
      this.#caption, this.#grid,
      createLegend({none: "Computed in this step", slot: "Read from the cache", pending: "Not computed yet"}),
      this.#results, this.#comparison));
  }

  #play() {
    if (this.#slider.valueAsNumber === LAST_FRAME) this.#slider.value = 0;
    const advance = () => {
      this.#slider.stepUp();
      if (this.#slider.valueAsNumber === LAST_FRAME || !this.element.isConnected) this.#pause();
      else this.redraw();
    };
    this.#playButton.textContent = "Pause";
    this.#timer = setInterval(advance, FRAME_INTERVAL_MS);
    advance();
  }

  #pause() {
    clearInterval(this.#timer);
    this.#timer = null;
    this.#playButton.textContent = "Play";
    this.redraw();
  }

  // #computeRuns generates with and without the cache, and compares the two, unless the prompt is unchanged.
  #computeRuns(prompt) {
    const promptText = JSON.stringify(prompt);
    if (promptText === this.#runs?.promptText) return this.#runs;
    const [cached, uncached] = [true, false].map(useCache => generateTokens(prompt, CHART_OUTPUT_TOKENS, useCache));
    const difference = Math.max(...cached.map((step, index) =>
      computeMaxDifference(step.probabilities, uncached[index].probabilities)));
    const createSeries = (name, run) => ({name, values: run.map(step => step.totalEntryCount)});
    setChildren(this.#comparison,
      createChart({
        title: "Cells computed, as the answer grows", unit: "count", x_title: "Output tokens",
        x: cached.map((_, index) => index + 1),
        series: [createSeries("Without the cache", uncached), createSeries("With the cache", cached)],
      }),
      h("p.quiet", `Over ${CHART_OUTPUT_TOKENS} tokens, the largest difference between the two runs' probabilities ` +
        `is ${difference}. With the cache, a step still reads every earlier column, so decode slows with length.`));
    this.#runs = {promptText, cached, uncached};
    return this.#runs;
  }

  #draw(prompt) {
    const useCache = this.#cacheToggle.control.checked, frame = this.#slider.valueAsNumber;
    const {cached, uncached} = this.#computeRuns(prompt);
    const steps = (useCache ? cached : uncached).slice(0, GRID_OUTPUT_TOKENS);
    const stepIndex = Math.max(0, frame - TOY.layerCount), step = steps[stepIndex];
    const outputCount = frame < TOY.layerCount ? 0 : stepIndex + 1;
    const getCell = (layer, position) => {
      if (position >= step.end) return {kind: "absent"};
      if (layer >= frame) return {kind: "pending"};
      return {kind: position < step.start ? "reused" : "computed", entry: step.cache[layer][position]};
    };
    const labels = [
      ...prompt.map(({text}) => createColumnLabel(text)),
      ...steps.map(({token}, index) => createColumnLabel(index < outputCount ? token.text : "", "output")),
    ];
    this.#caption.textContent = describeFrame(frame, step, prompt, useCache);
    setChildren(this.#grid, createKVGrid(labels, getCell, this.#caption.textContent));

    const layerFraction = Math.min(1, frame / TOY.layerCount);
    const createOutputRow = (name, run) =>
      [h("dt", name), h("dd", run.slice(0, outputCount).map(({token}) => token.text).join(" ") || "…")];
    setChildren(this.#results,
      h("dl.figures.counters",
        createFigure("Cells computed in this step",
          formatCount(frame === 0 ? 0 : step.entryCount / (stepIndex === 0 ? TOY.layerCount : 1)),
          "A cell is one key and one value"),
        createFigure("Cells computed so far", formatCount(step.totalEntryCount * layerFraction),
          `${formatCount((useCache ? uncached : cached)[stepIndex].totalEntryCount * layerFraction)} ` +
          `${useCache ? "without" : "with"} the cache`)),
      h("dl.difference.outputs", createOutputRow("With the cache", cached), createOutputRow("Without it", uncached)));
  }
}

const DECODE_LESSON = {
  id: "decode",
  title: "The KV cache",
  intro: [
    "Every token has a key and a value in every layer. Picture them as a grid, with a column for each token and a " +
      "row for each layer. Because of the causal mask, a later token never changes an earlier column.",
    "So each column need be computed only once. If they are not kept, every output token recomputes all the columns " +
      "so far, each step is longer than the last, and the total grows with the square of the length.",
  ],
  terms: {
    "KV cache": "This grid, kept in memory.",
    "Prefill": "Filling the prompt's columns, all at once, layer by layer. You wait for it before the first token.",
    "Decode": "Writing the answer. Each output token is fed back in, and adds one column.",
  },
  task: "Play it through. Then switch the cache off and play it again, watching the counter and the output.",
  createDemo: () => new DecodeDemo(),
  question: "What does switching the KV cache off change?",
  choices: [
    {text: "The answer", explanation: "Compare the two outputs above. A recomputed cell has the very same numbers."},
    {text: "The work before the first token",
      explanation: "The first prefill is the same either way. The two lines start at one point and part after it."},
    {text: "The work for each later token",
      explanation: "Each step recomputes the whole grid in place of one column, and gets the same answer."},
  ],
  answer: 2,
  takeaway: "The KV cache trades memory for work: one new column for each token, and the same answer.",
};
