// Inputs and drawings that the toy's lessons share.

const DEFAULT_TOY_INPUT = {
  sentence: "The old cat sat on the mat because it was warm", editIndex: 4, replacement: "under",
};

const MAX_REPLACEMENT_TOKENS = 4;

// toyInput carries the student's sentence and edit from one lesson to the next, and over a reload.
const toyInput = {...DEFAULT_TOY_INPUT, ...loadStored("warmkv.toy", {})};

function updateToyInput(changes) {
  saveStored("warmkv.toy", Object.assign(toyInput, changes));
}

// createToyDemo returns a sentence field followed by `content`. It calls draw with the tokens after each change.
function createToyDemo(draw, ...content) {
  const message = h("span.field-error", {ariaLive: "polite"}), body = h("div", content);
  const redraw = () => {
    const tokens = tokenizeText(toyInput.sentence), limit = TOY.maxPromptTokens;
    message.textContent = tokens.length === 0 ? "Type at least one word."
      : tokens.length > limit ? `That is ${tokens.length} tokens. The toy uses the first ${limit}.` : "";
    body.hidden = tokens.length === 0;
    if (tokens.length > 0) draw(tokens.slice(0, limit));
  };
  const input = h("textarea", {name: "sentence", value: toyInput.sentence, maxLength: 200, rows: 2, oninput() {
    updateToyInput({sentence: input.value});
    redraw();
  }});
  const element = h("div.demo",
    h("p.badge", `A toy with random weights: ${TOY.layerCount} layers, ${TOY.width} numbers a vector. ` +
      "The arithmetic is real, and the words that it writes mean nothing."),
    h("label", "Your sentence", input, message), body);
  return {element, redraw};
}

// createVectorGlyph draws a vector as bars above and below a baseline. Its tooltip has the numbers.
function createVectorGlyph(vector) {
  const createSVG = (tag, attributes) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const name in attributes) element.setAttribute(name, attributes[name]);
    return element;
  };
  const bars = vector.map((value, index) => `M${index + 0.1} 0v${(-value).toFixed(3)}h0.8V0z`).join("");
  const svg = createSVG("svg", {viewBox: `0 -2.2 ${vector.length} 4.4`, preserveAspectRatio: "none"});
  svg.append(createSVG("path", {d: `M0 -0.04h${vector.length}v0.08H0z`, opacity: 0.4}), createSVG("path", {d: bars}));
  return h("span.vector", {role: "img", title: vector.map(formatFixed).join("  ")}, svg);
}

const createVectorNumbers = vector => h("span.numbers", vector.map(value => h("span", formatFixed(value))));

function createTokenButtons(tokens, selectedIndex, selectIndex) {
  return tokens.map(({text}, index) =>
    h("button.token", {value: index, ariaPressed: index === selectedIndex, onclick: () => selectIndex(index)}, text));
}

const createColumnLabel = (text, className = "") => h(`span.column-label.${className}`, h("span", text));

// createKVGrid draws a column for each label and a row for each layer. getCell(layer, position) returns a cell's
// kind, and its entry if it has one.
function createKVGrid(labels, getCell, description) {
  const createCell = (layer, position) => {
    const {kind, entry, title = ""} = getCell(layer, position);
    return h(`span.cell.${kind}`, {title}, entry && [createVectorGlyph(entry.key), createVectorGlyph(entry.value)]);
  };
  return h("div.kv-grid", {role: "img", ariaLabel: description, style: {"--columns": labels.length}},
    h("span"), labels,
    TOY_WEIGHTS.layers.map((_, layer) => [
      h("span.row-label", h("span", h("span.wide-only", "Layer "), layer + 1), h("small", "K", h("br"), "V")),
      labels.map((_, position) => createCell(layer, position)),
    ]));
}

// createEditDemo is a toy demo in which one token is replaced. It calls draw with both sequences and the index.
function createEditDemo(draw, ...content) {
  const tokenButtons = h("div.token-row", {role: "group", ariaLabel: "The token to replace"});
  const applyChanges = changes => {
    updateToyInput(changes);
    demo.redraw();
  };
  const replacement = h("input", {
    name: "replacement", value: toyInput.replacement, maxLength: 24, autocomplete: "off",
    oninput: () => applyChanges({replacement: replacement.value}),
  });
  const message = h("span.field-error", {ariaLive: "polite"});
  const drawEdit = tokens => {
    const index = Math.min(toyInput.editIndex, tokens.length - 1), inserted = tokenizeText(toyInput.replacement);
    const edited = tokens.toSpliced(index, 1, ...inserted.slice(0, MAX_REPLACEMENT_TOKENS));
    message.textContent = edited.length === 0 ? "The only token cannot be deleted."
      : inserted.length > MAX_REPLACEMENT_TOKENS ? `The toy uses the first ${MAX_REPLACEMENT_TOKENS} tokens.` : "";
    setChildrenKeepingFocus(tokenButtons, createTokenButtons(tokens, index, editIndex => applyChanges({editIndex})));
    draw(tokens, edited.length > 0 ? edited : tokens, index);
  };
  const demo = createToyDemo(drawEdit,
    h("div.controls",
      h("div", h("span.quiet", "Choose a token"), tokenButtons), h("label", "Replace it with", replacement, message)),
    content);
  return demo;
}
