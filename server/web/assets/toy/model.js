// A toy transformer with random weights. It has the structure of Llama (RMS norm, rotary positions, causal attention,
// a feed-forward network, residual connections) with one attention head and vectors of 8 numbers.

const TOY = {width: 8, hiddenWidth: 16, layerCount: 4, maxPromptTokens: 16, tokenIDCount: 50_000};

const REPETITION_WINDOW = 8;

// The words that the toy can write. It reads any text.
const TOY_OUTPUT_WORDS = ("the a and but so then it she he they we you was is had will can not very now here there " +
  "cat dog bird fish tree house road river moon sun rain book door light ran saw sat ate slept sang fell grew red " +
  "blue old new small big warm cold on in under over with from to").split(" ");

// hashText is 32-bit FNV-1a.
function hashText(text) {
  let hash = 0x811c9dc5;
  for (const character of text) hash = Math.imul(hash ^ character.codePointAt(0), 0x01000193);
  return hash >>> 0;
}

// createGaussianGenerator returns a seeded source of standard normal numbers: mulberry32, then Box-Muller.
function createGaussianGenerator(seed) {
  const nextUniform = () => {
    seed = seed + 0x6d2b79f5 | 0;
    let bits = Math.imul(seed ^ seed >>> 15, seed | 1);
    bits ^= bits + Math.imul(bits ^ bits >>> 7, bits | 61);
    return ((bits ^ bits >>> 14) >>> 0) / 2 ** 32;
  };
  return () => Math.sqrt(-2 * Math.log(1 - nextUniform())) * Math.cos(2 * Math.PI * nextUniform());
}

const computeDot = (a, b) => sumBy(a, (value, index) => value * b[index]);
const addVectors = (a, b) => a.map((value, index) => value + b[index]);
const multiplyMatrix = (matrix, vector) => matrix.map(row => computeDot(row, vector));
const computeMaxDifference = (a, b) => Math.max(...a.map((value, index) => Math.abs(value - b[index])));

function normalizeVector(vector) {
  const rootMeanSquare = Math.sqrt(computeDot(vector, vector) / vector.length);
  return vector.map(value => value / rootMeanSquare);
}

function computeSoftmax(scores) {
  const maximum = Math.max(...scores), exponentials = scores.map(score => Math.exp(score - maximum));
  const total = sumBy(exponentials, value => value);
  return exponentials.map(value => value / total);
}

// rotateByPosition turns each pair of numbers by an angle proportional to position (RoPE).
function rotateByPosition(vector, position) {
  return vector.map((value, index) => {
    const angle = position / 100 ** ((index - index % 2) / vector.length);
    return value * Math.cos(angle) + (index % 2 ? vector[index - 1] : -vector[index + 1]) * Math.sin(angle);
  });
}

const TOY_WEIGHTS = (() => {
  const nextGaussian = createGaussianGenerator(7), {width, hiddenWidth} = TOY;
  const createMatrix = (rowCount, columnCount, gain = 1) => Array.from({length: rowCount},
    () => Array.from({length: columnCount}, () => gain * nextGaussian() / Math.sqrt(columnCount)));
  return {
    layers: Array.from({length: TOY.layerCount}, () => ({
      query: createMatrix(width, width), key: createMatrix(width, width), value: createMatrix(width, width),
      output: createMatrix(width, width, 1.5),
      up: createMatrix(hiddenWidth, width), down: createMatrix(width, hiddenWidth),
    })),
    unembedding: createMatrix(TOY_OUTPUT_WORDS.length, width, 2),
  };
})();

const createToken = text => ({text, id: hashText(text) % TOY.tokenIDCount});

// tokenizeText makes a token of each run of up to 7 letters, each digit and each other visible character.
const tokenizeText = text => (text.match(/[\p{L}\p{M}]{1,7}|\S/gu) ?? []).map(createToken);

// embedToken returns the row of the embedding table for a token, which depends on its id alone.
const embedToken = ({id}) => Array.from({length: TOY.width}, createGaussianGenerator(id));

// A KV cache is indexed by layer, then by position. Each entry is {key, value}.
const createKVCache = () => Array.from({length: TOY.layerCount}, () => []);

function computeAttention(query, entries) {
  const scores = entries.map(({key}) => computeDot(query, key) / Math.sqrt(TOY.width));
  const weights = computeSoftmax(scores);
  const output = query.map((_, index) => sumBy(entries, ({value}, position) => weights[position] * value[index]));
  return {query, scores, weights, output};
}

// runForward computes `tokens` after those that `cache` already holds, and appends their entries to it. It returns
// the next token's probabilities, each new token's attention by layer, and the number of entries that it computed.
function runForward(tokens, cache, {causal = true} = {}) {
  const start = cache[0].length, attentionByLayer = [];
  let states = tokens.map(embedToken), entryCount = 0;
  for (const [layer, weights] of TOY_WEIGHTS.layers.entries()) {
    const inputs = states.map(normalizeVector), entries = cache[layer];
    const projectWithPosition = (matrix, index) =>
      rotateByPosition(multiplyMatrix(matrix, inputs[index]), start + index);
    for (const [index, input] of inputs.entries()) {
      entries.push({key: projectWithPosition(weights.key, index), value: multiplyMatrix(weights.value, input)});
      entryCount++;
    }
    const attention = inputs.map((_, index) => computeAttention(
      projectWithPosition(weights.query, index), causal ? entries.slice(0, start + index + 1) : entries));
    attentionByLayer.push(attention);
    states = states.map((state, index) => {
      const mixed = addVectors(state, multiplyMatrix(weights.output, attention[index].output));
      const hidden = multiplyMatrix(weights.up, normalizeVector(mixed)).map(value => Math.max(0, value));
      return addVectors(mixed, multiplyMatrix(weights.down, hidden));
    });
  }
  const probabilities = computeSoftmax(multiplyMatrix(TOY_WEIGHTS.unembedding, normalizeVector(states.at(-1))));
  return {probabilities, attentionByLayer, entryCount};
}

// selectNextToken returns the likeliest word that is not among the last few. Random weights would repeat one word.
function selectNextToken(probabilities, output) {
  const recentWords = output.slice(-REPETITION_WINDOW).map(({text}) => text);
  const allowed = probabilities.map((value, index) => recentWords.includes(TOY_OUTPUT_WORDS[index]) ? 0 : value);
  return createToken(TOY_OUTPUT_WORDS[allowed.indexOf(Math.max(...allowed))]);
}

// generateTokens returns one step for each of tokenCount output tokens. The first step is the prefill. A step
// computed the entries of positions `start` to `end`, exclusive.
function generateTokens(prompt, tokenCount, useCache) {
  const sequence = [...prompt], steps = [];
  let cache = createKVCache(), totalEntryCount = 0;
  while (steps.length < tokenCount) {
    if (!useCache) cache = createKVCache();
    const start = cache[0].length, {probabilities, entryCount} = runForward(sequence.slice(start), cache);
    const token = selectNextToken(probabilities, sequence.slice(prompt.length));
    totalEntryCount += entryCount;
    steps.push({token, probabilities, cache, start, end: sequence.length, entryCount, totalEntryCount});
    sequence.push(token);
  }
  return steps;
}

function computeKVCache(tokens, options) {
  const cache = createKVCache();
  runForward(tokens, cache, options);
  return cache;
}
