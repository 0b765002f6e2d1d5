// Lesson: tokens and embeddings.

function createTokensDemo() {
  const cards = h("div.token-cards"), detail = h("div.panel", {role: "status"}), prediction = h("div");
  let selectedIndex = 0;
  const draw = tokens => {
    selectedIndex = Math.min(selectedIndex, tokens.length - 1);
    const selected = tokens[selectedIndex], vector = embedToken(selected);
    const selectIndex = index => {
      selectedIndex = index;
      demo.redraw();
    };
    setChildrenKeepingFocus(cards, tokens.map((token, index) =>
      h("button.token-card", {value: index, ariaPressed: index === selectedIndex, onclick: () => selectIndex(index)},
        h("b", token.text), h("span.quiet", `id ${token.id}`), createVectorGlyph(embedToken(token)))));
    setChildren(detail,
      h("p", "The token ", h("b", selected.text), ` has id ${selected.id}, and that row of the embedding table is:`),
      h("div.vector-detail", createVectorGlyph(vector), createVectorNumbers(vector)),
      h("p.quiet", "These lessons draw a vector as one bar for each number: up if positive, down if negative."));
    const {probabilities} = runForward(tokens, createKVCache());
    setChildren(prediction, createPredictionChart("What the toy makes of it: the likeliest next tokens",
      [{name: "Probability", kind: "accent", values: probabilities}]));
  };
  const demo = createToyDemo(draw, cards, detail, prediction);
  return demo;
}

// createPredictionChart shows the words that are likeliest in the first series. Each series covers TOY_OUTPUT_WORDS.
function createPredictionChart(title, series) {
  const [{values}] = series, indexes = [...values.keys()].sort((a, b) => values[b] - values[a]).slice(0, 3);
  return createChart({
    title, unit: "probability", labels: indexes.map(index => TOY_OUTPUT_WORDS[index]),
    series: series.map(one => ({...one, values: indexes.map(index => one.values[index])})),
  });
}

const TOKENS_LESSON = {
  id: "tokens",
  title: "Tokens and vectors",
  intro: [
    "A language model does one thing: given some text, it gives a probability for each piece that could come next. " +
      "To write an answer, a server picks one piece, appends it, and asks again.",
    "The model never sees letters. The text is first cut into tokens, and each token is swapped for a list of numbers.",
  ],
  terms: {
    "Token": "A word or part of one, identified by a number. Prompts are measured and billed in tokens.",
    "Vector": "A list of numbers: 8 here, and 4,096 in Llama 3 8B.",
    "Embedding": "The vector that stands for a token, looked up in a table by the token's id.",
    "Model weights": "The fixed numbers that make up a model, this table included. Training sets them.",
  },
  task: "Type a word twice, then a very long word. The toy cuts after 7 letters; a real tokenizer learns its pieces.",
  createDemo: createTokensDemo,
  question: "The word “bank” appears twice in a prompt, once about a river and once about money. " +
    "How do its two embeddings compare?",
  choices: [
    {text: "They are identical", explanation: "The lookup uses the id and nothing else."},
    {text: "They differ, because the meanings differ",
      explanation: "The table knows only the id. Meaning from context is added later, by attention."},
    {text: "They differ, because the positions differ",
      explanation: "Type one word twice above: the bars are the same. Position enters later, in queries and keys."},
  ],
  answer: 0,
  takeaway: "A prompt is a sequence of tokens, and each starts as a vector that knows nothing of its neighbours.",
};
