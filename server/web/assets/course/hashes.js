// Lesson: blocks and chained hashes.

// A smaller difference between two probabilities is floating-point error.
const PROBABILITY_TOLERANCE = 1e-12;

function createBlockRow(title, blocks, describeBlock) {
  const createBlock = (block, index) => {
    const [kind, state] = describeBlock(block), shorten = hash => hash.slice(0, 4);
    const inputs = [block.parentHash && shorten(block.parentHash), "tokens"].filter(Boolean).join(", ");
    return h(`div.toy-block.${kind}`,
      h("span.quiet", `Block ${index}: `, h("b", state)), h("code.words", block.tokens.map(({text}) => text).join(" ")),
      h("code.quiet", block.hash ? [`hash(${inputs}) = `, h("b", shorten(block.hash))] : "last block: no hash"));
  };
  return [h("h3", title), h("div.toy-blocks", blocks.map(createBlock))];
}

function describeLookup({hash, hit, stale}) {
  if (hit) return stale ? ["changed", "false hit"] : ["reused", "hit"];
  return ["computed", hash ? "miss" : "computed"];
}

function describePrediction(hasFalseHit, difference) {
  if (!hasFalseHit) return "The prediction is exactly that of a run with no cache.";
  const cause = "a block matched by its words, but its keys and values came from another prefix.";
  return difference < PROBABILITY_TOLERANCE ? `The prediction is right only by chance: ${cause}`
    : `The prediction is wrong: ${cause} A probability is off by ${formatRounded(100 * difference)} percentage points.`;
}

function createHashesDemo() {
  const chainToggle = createCheckbox("chained", "Include the previous block's hash in each hash", true,
    () => demo.redraw());
  const results = h("div");
  const draw = (original, edited) => {
    const {storedBlocks, blocks, probabilities} = runWithBlockCache(original, edited, chainToggle.control.checked);
    const correct = runForward(edited, createKVCache()).probabilities;
    const difference = computeMaxDifference(probabilities, correct);
    const reusedTokens = TOY_BLOCK_TOKENS * blocks.filter(block => block.hit).length;
    const hasFalseHit = blocks.some(block => block.stale), verdict = describePrediction(hasFalseHit, difference);
    setChildren(results,
      createBlockRow("The first request", storedBlocks, block => ["computed", block.hash ? "stored" : "computed"]),
      createBlockRow("The edited request", blocks, describeLookup),
      h("p.quiet", "The last token is always computed, since its output predicts the next one. " +
        "So the toy never looks up the last block."),
      h(`p.${hasFalseHit ? "notice" : "panel"}.verdict`, {role: "status"},
        h("b", `${reusedTokens} of ${formatPlural(edited.length, "token")} reused. `), verdict),
      createPredictionChart("The next token's probabilities",
        [{name: "No cache", values: correct}, {name: "With these hits", values: probabilities}]));
  };
  const demo = createEditDemo(draw, chainToggle, results);
  return demo;
}

const HASHES_LESSON = {
  id: "hashes",
  title: "Blocks and hashes",
  intro: [
    "A server holds thousands of grids, and must find the longest stored prefix of each new prompt without " +
      "comparing them all. So it cuts prompts into blocks, and files each block's columns under a hash.",
    "A block's keys and values depend on everything before it, so its hash must too.",
  ],
  terms: {
    "Block": `A fixed number of consecutive tokens: ${TOY_BLOCK_TOKENS} here, and ${BLOCK_TOKENS} in warmkv.`,
    "Hash": "A short fingerprint of some data. The same data gives the same hash, and other data another.",
    "Hit, miss": "A lookup that finds the hash, and one that does not.",
  },
  task: "Move the edit from block to block. Then leave the previous hash out: more blocks hit, and the answer breaks.",
  createDemo: createHashesDemo,
  question: "Two prompts contain the same paragraph after different openings. Why is that paragraph a miss?",
  choices: [
    {text: "Hashes are too coarse to find it",
      explanation: "They could: untick the box above, and it hits. The hit is then wrong, which is the real reason."},
    {text: "Its keys and values differ", explanation: "The chained hash differs exactly when the columns would."},
    {text: "Its tokens differ",
      explanation: "Its tokens are the same. What differs is the prefix that those tokens attended to."},
  ],
  answer: 1,
  takeaway: "Each block's hash includes the hash before it, so one hash identifies a whole prefix and a hit is exact.",
};
