// Lesson: which keys and values an edit changes.

function createEditLessonDemo() {
  const maskToggle = createCheckbox("causal", "Causal mask", true, () => demo.redraw());
  const grid = h("div"), summary = h("div.panel", {role: "status"});
  const draw = (original, edited) => {
    const options = {causal: maskToggle.control.checked};
    const [before, after] = [original, edited].map(tokens => computeKVCache(tokens, options));
    const differences = after.map((entries, layer) => entries.map((entry, position) =>
      position < original.length ? computeEntryDifference(entry, before[layer][position]) : Infinity));
    const getCell = (layer, position) => {
      const difference = differences[layer][position];
      return {
        kind: difference > 0 ? "changed" : "reused", entry: after[layer][position],
        title: difference === Infinity ? "A new position" : `Largest change in a number: ${formatRounded(difference)}`,
      };
    };
    const labels = edited.map(({text, id}, position) =>
      createColumnLabel(text, id === original[position]?.id ? "" : "edited"));
    setChildren(summary, describeEdit(original, edited, differences).map(text => h("p", text)));
    setChildren(grid, createKVGrid(labels, getCell, "The keys and values that the edit changed."));
  };
  const demo = createEditDemo(draw, grid,
    h("div.head", createLegend({slot: "Identical, number for number", changed: "Changed"}), maskToggle), summary);
  return demo;
}

// describeEdit reports what was measured. differences is indexed by layer, then by position.
function describeEdit(original, edited, differences) {
  const [originalIDs, editedIDs] = [original, edited].map(tokens => tokens.map(({id}) => id));
  const editStart = countCommonPrefix(originalIDs, editedIDs);
  const editEnd = edited.length -
    countCommonPrefix(originalIDs.slice(editStart).reverse(), editedIDs.slice(editStart).reverse());
  if (editStart === edited.length && editStart === original.length) return ["The two sentences are the same."];
  const countChanged = (rows, from, to) => {
    const cells = rows.flatMap(row => row.slice(from, to));
    return {changed: cells.filter(difference => difference > 0).length, total: cells.length};
  };
  const formatShare = ({changed, total}) => `${changed} of ${formatPlural(total, "cell")} changed`;
  const before = countChanged(differences, 0, editStart);
  const firstLayer = countChanged(differences.slice(0, 1), editEnd);
  const laterLayers = countChanged(differences.slice(1), editEnd);
  const reusable = edited.findIndex((_, position) => differences.some(row => row[position] > 0));
  return [
    before.total > 0 && `Before the edit: ${formatShare(before)}. ` + (before.changed === 0
      ? "Those tokens cannot see it." : "Without the mask, earlier tokens read the edited one too."),
    firstLayer.total > 0 && `After the edit, in layer 1: ${formatShare(firstLayer)}. ` +
      "There, a cell depends only on its own token and position" +
      (original.length === edited.length ? "." : ", but this edit moved every later token."),
    laterLayers.total > 0 && `After the edit, in later layers: ${formatShare(laterLayers)}. ` +
      "Attention has mixed the edit into each of them.",
    reusable === 0 ? "Reusable: nothing, since the first column changed."
      : `Reusable: the first ${formatPlural(reusable < 0 ? edited.length : reusable, "column")} of ${edited.length}.`,
  ].filter(Boolean);
}

const EDIT_LESSON = {
  id: "edit",
  title: "Change one word",
  intro: [
    "So far the grid served one request. A server can also keep it for the next request, and skip most of that " +
      "one's prefill. But the next prompt is seldom exactly the same. Which cells are still right?",
    "Here the toy computes both sentences from scratch, and compares every number.",
  ],
  terms: {
    "Prefix": "The tokens from the start of a prompt up to some point.",
    "Prompt cache": "KV caches kept between requests, and found again by prefix. It is also called a prefix cache.",
  },
  task: "Replace the last token, then the first. Try two words in place of one. Then switch the causal mask off.",
  createDemo: createEditLessonDemo,
  question: "Token 10 of a 1,000-token prompt is replaced. How many tokens' keys and values can be reused?",
  choices: [
    {text: "9", explanation: "The nine before it cannot see it. Every later token has read it."},
    {text: "999",
      explanation: "That holds in layer 1 only. From layer 2 on, each later token's vector contains part of the edit."},
    {text: "None", explanation: "That holds without the causal mask. With it, tokens 1 to 9 never read token 10."},
  ],
  answer: 0,
  takeaway: "An edit leaves the columns before it alone and changes every later one. So only a prefix can be reused.",
};
