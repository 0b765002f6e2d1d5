// Lesson: the size of a real KV cache, and when loading it is faster than recomputing it.

const MODEL_SHAPES = {
  "Llama 3 8B": {layers: 32, heads: 8, headWidth: 128},
  "Llama 3 70B": {layers: 80, heads: 8, headWidth: 128},
  "Llama 3.2 1B": {layers: 16, heads: 8, headWidth: 64},
  "Llama 2 7B": {layers: 32, heads: 32, headWidth: 128},
  "SmolLM2 135M": {layers: 30, heads: 3, headWidth: 64},
};

// The quantized types store 32 numbers with one 2-byte scale.
const BYTES_PER_NUMBER = {f16: 2, q8_0: 34 / 32, q4_0: 18 / 32, f32: 4};

const STORAGE_TIERS = [
  {field: "ramSpeed", name: "RAM", kind: "ram"},
  {field: "diskSpeed", name: "disk", kind: "disk"},
];

function computeMemoryModel({layers, heads, headWidth, type, context, memoryGiB, prefillSpeed, arrivalsPerMinute}) {
  const bytesPerToken = 2 * layers * heads * headWidth * BYTES_PER_NUMBER[type], totalBytes = bytesPerToken * context;
  const memoryShare = totalBytes / (memoryGiB * 2 ** 30), capacity = Math.floor(1 / memoryShare);
  const prefillMs = 1000 * context / prefillSpeed;
  return {
    bytesPerToken, totalBytes, memoryShare, capacity, prefillMs,
    lifetimeMs: 60_000 * capacity / arrivalsPerMinute,
    // Holding a share of the machine's memory is valued at that share of its time.
    breakEvenHoldMs: prefillMs / memoryShare,
    breakEvenGBps: bytesPerToken * prefillSpeed / 1e9,
  };
}

function createSizeSection(inputs, {bytesPerToken, totalBytes, capacity, lifetimeMs}) {
  const {layers, heads, headWidth, type, context, memoryGiB} = inputs;
  const formula = `2 (a key and a value) × ${formatPlural(layers, "layer")} × ${formatPlural(heads, "KV head")} × ` +
    `${formatCount(headWidth)} numbers × ${BYTES_PER_NUMBER[type]} bytes = ${formatBytes(bytesPerToken)} a token`;
  return [
    h("p.panel", h("code", formula)),
    h("dl.figures.counters",
      createFigure("One prompt's cache", formatBytes(totalBytes), `for ${formatPlural(context, "token")}`),
      createFigure("Prompts that fit", formatCount(capacity), `in ${formatRounded(memoryGiB)} GiB`),
      createFigure("Evicted after", capacity > 0 ? formatDuration(lifetimeMs) : "–",
        capacity > 0 ? "unless it is read again" : "Not even one fits")),
  ];
}

function createHoldingSection({memoryShare, prefillMs, breakEvenHoldMs, capacity}) {
  if (capacity === 0) return null;
  const formatMultiple = holdMs => `${formatRounded(holdMs / breakEvenHoldMs)}×`;
  return [
    h("h3", "Why entries expire, and writes cost more"),
    h("p", `This entry occupies ${formatRounded(100 * memoryShare)}% of the memory, and saves ` +
      `${formatDuration(prefillMs)} of prefill. If that share of the memory is worth the same share of the ` +
      "machine's time, keeping it unread for ", h("b", formatDuration(breakEvenHoldMs)),
    ` costs as much as computing it again. Five minutes cost ${formatMultiple(3e5)} as much, and an hour ` +
      `${formatMultiple(36e5)}.`),
    h("p", "The cost of keeping an entry grows with time, and what a hit saves does not. So a provider drops idle " +
      "entries. Where a cache write costs more than plain input, think of the surcharge as rent for that memory: " +
      "a longer lifetime costs more."),
  ];
}

function createLoadSection(inputs, {totalBytes, prefillMs, breakEvenGBps}) {
  const tiers = STORAGE_TIERS.map(tier => ({...tier, ms: totalBytes / inputs[tier.field] / 1e6}));
  const compareTier = ({name, ms}) => ms < prefillMs
    ? `Loading from ${name} is ${formatRounded(prefillMs / ms)}× as fast as recomputing. `
    : `Recomputing beats loading from ${name}. `;
  return [
    createChart({
      title: "Load it, or compute it again?", unit: "ms",
      labels: ["Recompute", ...tiers.map(({name}) => `Load from ${name}`)],
      series: [{values: [prefillMs, ...tiers.map(({ms}) => ms)], kinds: ["none", ...tiers.map(({kind}) => kind)]}],
    }),
    h("p", tiers.map(compareTier), "Loading wins above ", h("b", `${formatRounded(breakEvenGBps)} GB/s`), "."),
    h("p.quiet", "The speeds are examples to replace with your own. Real prefill slows as a prompt grows, which " +
      "favours loading. Sliding-window and hybrid models store less than this formula gives."),
  ];
}

function createMemoryDemo() {
  const results = h("div.memory-results", {ariaLive: "polite"}), [defaultShape] = Object.values(MODEL_SHAPES);
  const parseContext = text => checkRange(parseTokenCount(text), 1, MAX_COUNT);
  const parsePrefillSpeed = text => /[,kmg]/i.test(text) ? parseContext(text) : parsePositiveNumber(text);
  const handleInput = ({target}) => {
    if (target.name === "shape") {
      for (const [name, value] of Object.entries(MODEL_SHAPES[target.value] ?? {})) form.elements[name].value = value;
    } else if (target.name in defaultShape) {
      form.elements.shape.value = "Custom";
    }
    redraw();
  };
  const form = createFieldForm(handleInput,
    createSelectField("shape", "Model", [...Object.keys(MODEL_SHAPES), "Custom"].map(name => [name, name])),
    createTextField("layers", "Layers", defaultShape.layers, parsePositiveInteger),
    createTextField("heads", "KV heads", defaultShape.heads, parsePositiveInteger),
    createTextField("headWidth", "Numbers a head", defaultShape.headWidth, parsePositiveInteger),
    createSelectField("type", "Number type", Object.keys(BYTES_PER_NUMBER).map(name => [name, name])),
    createTextField("context", "Context, tokens", "32Ki", parseContext),
    createTextField("memoryGiB", "Cache memory, GiB", "60", parsePositiveNumber),
    createTextField("arrivalsPerMinute", "New prompts a minute", "3", parsePositiveNumber),
    createTextField("prefillSpeed", "Prefill, tokens/s", "10K", parsePrefillSpeed),
    createTextField("ramSpeed", "From RAM, GB/s", "20", parsePositiveNumber),
    createTextField("diskSpeed", "From disk, GB/s", "2", parsePositiveNumber));
  const redraw = () => {
    const inputs = readFields(form), model = inputs && computeMemoryModel(inputs);
    setChildren(results, model
      ? [createSizeSection(inputs, model), createHoldingSection(model), createLoadSection(inputs, model)]
      : createPlaceholder("Correct the marked field to see the figures."));
  };
  return {element: h("div.demo", form, results), redraw};
}

const MEMORY_LESSON = {
  id: "memory",
  title: "How big it gets",
  intro: [
    "The toy's cell is 16 numbers. A real model has dozens of layers and several attention heads in each, so a few " +
      "bytes of text become a hundred kilobytes of keys and values.",
    "The fastest memory is the scarcest. A server therefore moves idle entries to RAM or disk, and at last drops them.",
  ],
  terms: {
    "KV head": "One of several independent sets of keys and values in a layer. The toy has one.",
    "Context": "All the tokens of a request: the prompt and the answer so far.",
    "Eviction": "Dropping an entry to free memory for another.",
  },
  task: "Compare Llama 2 7B with Llama 3 8B, which has a quarter of its KV heads. Then set a CPU's prefill speed, 50.",
  createDemo: createMemoryDemo,
  question: "The same model and disk move to a GPU that prefills ten times as fast. What happens to loading from disk?",
  choices: [
    {text: "It gets ten times as fast",
      explanation: "Load time is bytes divided by the disk's speed, and the GPU changes neither."},
    {text: "It saves as much time as before",
      explanation: "It takes as long as before, but the prefill that it replaces is now a tenth as long."},
    {text: "It saves less, and may lose",
      explanation: "Loading wins only while the disk delivers bytes faster than prefill computes them."},
  ],
  answer: 2,
  takeaway: "Keys and values are large. Keeping them has a cost, so entries expire, and loading must beat recomputing.",
};
