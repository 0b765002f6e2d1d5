// Lesson: queries, keys, values and causal attention.

function createAttentionTable(tokens, entries, {scores, weights}) {
  const createRow = ({text}, position) => position < weights.length
    ? h("tr", h("th", {scope: "row"}, text), h("td", createVectorGlyph(entries[position].key)),
      h("td", formatFixed(scores[position])),
      h("td", h("span.weight", createMeter(weights[position], "accent"), formatPercent(weights[position]))),
      h("td", createVectorGlyph(entries[position].value)))
    : h("tr.masked", h("th", {scope: "row"}, text), h("td", {colSpan: 4}, "masked: it comes later"));
  return h("table.attention",
    h("thead", h("tr", ["Token", "Key", "Score", "Weight", "Value"].map(text => h("th", {scope: "col"}, text)))),
    h("tbody", tokens.map(createRow)));
}

function createAttentionMatrix(tokens, attention, selectedIndex, selectIndex) {
  const createRow = (token, row) => [
    h(`span.row-label.${row === selectedIndex ? "selected" : ""}`, token.text),
    tokens.map((other, column) => column > row ? h("span.masked") : h("span.weight-cell", {
      title: `${token.text} gives ${other.text} ${formatPercent(attention[row].weights[column])}`,
      style: {"--weight": attention[row].weights[column]}, onclick: () => selectIndex(row),
    })),
  ];
  return h("div.matrix", {
    role: "img", style: {"--columns": tokens.length},
    ariaLabel: "Attention weights. The triangle above the diagonal is empty.",
  }, h("span"), tokens.map(({text}) => createColumnLabel(text)), tokens.map(createRow));
}

// createWorkedScore spells out the dot product behind the largest weight.
function createWorkedScore(tokens, entries, {query, scores}) {
  const position = scores.indexOf(Math.max(...scores)), {key} = entries[position];
  const products = query.map((value, index) => value * key[index]);
  return h("details", h("summary", `The arithmetic of the highest score, for “${tokens[position].text}”`),
    h("dl.worked", [["Query", query], ["Key", key], ["Product", products]].map(([name, vector]) =>
      [h("dt", name), h("dd", createVectorNumbers(vector))])),
    h("p.quiet", `The products sum to ${formatFixed(computeDot(query, key))}. Divided by √${TOY.width}, that is the ` +
      `score, ${formatFixed(scores[position])}. A weight is e to the power of its score, as a share of all of them.`));
}

function createAttentionDemo() {
  const tokenButtons = h("div.token-row", {role: "group", ariaLabel: "The attending token"});
  const steps = h("div"), matrix = h("div");
  const layerMenu = setOptions(h("select", {name: "layer", onchange: () => demo.redraw()}),
    TOY_WEIGHTS.layers.map((_, layer) => [String(layer), `Layer ${layer + 1}`]));
  let selectedIndex = 8;
  const selectIndex = index => {
    selectedIndex = index;
    demo.redraw();
  };
  const draw = tokens => {
    const index = Math.min(selectedIndex, tokens.length - 1), name = h("b", tokens[index].text);
    const cache = createKVCache(), entries = cache[layerMenu.value];
    const attention = runForward(tokens, cache).attentionByLayer[layerMenu.value], own = attention[index];
    setChildrenKeepingFocus(tokenButtons, createTokenButtons(tokens, index, selectIndex));
    setChildren(steps,
      h("p.step", h("span", "1. The query of ", name), createVectorGlyph(own.query)),
      h("p.step", "2. It is scored against each key, and the scores become weights that sum to 100%."),
      createAttentionTable(tokens, entries, own),
      h("p.step", h("span", "3. The values, mixed by those weights, are added to the token's vector."),
        createVectorGlyph(own.output)),
      createWorkedScore(tokens, entries, own));
    setChildren(matrix, h("p.step", "All the attention weights of this layer"),
      createAttentionMatrix(tokens, attention, index, selectIndex),
      h("p.quiet", "Each row is one token's query, and a stronger colour is more weight on that column's key. " +
        "Nothing lies above the diagonal: no token reads a later one. Training gives high weights to useful " +
        "tokens; the toy's pattern is random."));
  };
  const demo = createToyDemo(draw,
    h("div.controls", h("div", h("span.quiet", "Choose a token"), tokenButtons), h("label", "In", layerMenu)),
    h("div.side-by-side", steps, matrix));
  return demo;
}

const ATTENTION_LESSON = {
  id: "attention",
  title: "Queries, keys and values",
  intro: [
    "In “the cat sat on the mat because it was warm”, the word “it” means nothing until the model looks back at " +
      "“cat” and “mat”. Attention is the step that does so, and the only one in which tokens exchange information.",
    "From each token's vector, the model's weights compute three new vectors: a query, a key and a value. It works " +
      "like a search in which every result is used, each in proportion to how well it matches.",
  ],
  terms: {
    "Query": "What this token is looking for. It is used once, by this token.",
    "Key": "What this token can be found by. Every later query is compared with it.",
    "Value": "What this token passes on to a token whose query matches its key.",
    "Attention weight": "The share that one token takes of another's value. A better match gets more.",
    "Layer": "One round of attention and further arithmetic. Each layer works on the output of the one before.",
    "Causal mask": "The rule that a token reads only itself and the tokens before it.",
  },
  task: "Choose the first token, then the last. Then add words at the end of the sentence: no earlier row changes.",
  createDemo: createAttentionDemo,
  question: "A new token is appended. What does its attention need from the earlier tokens?",
  choices: [
    {text: "Their queries, keys and values",
      explanation: "Look at the table: it has one query, the chosen token's. An earlier query is never read again."},
    {text: "Their keys and values", explanation: "It brings its own query. That is why this is called a KV cache."},
    {text: "Their attention weights",
      explanation: "Weights belong to one query. The new token computes its own row, from the earlier keys."},
  ],
  answer: 1,
  takeaway: "Later tokens read a token's key and value in each layer, and nothing else of it. Those are worth keeping.",
};
