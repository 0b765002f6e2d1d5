// A block-level prefix cache for the toy transformer.

const TOY_BLOCK_TOKENS = 3;

// splitIntoBlocks hashes each full block, with its parent's hash if `chained`. The block that holds the last token
// gets no hash: the engine always computes that token, because its output predicts the next one.
function splitIntoBlocks(tokens, chained) {
  const blocks = [];
  for (let start = 0; start < tokens.length; start += TOY_BLOCK_TOKENS) {
    const blockTokens = tokens.slice(start, start + TOY_BLOCK_TOKENS);
    const parentHash = chained ? blocks.at(-1)?.hash ?? "root" : null;
    const digest = hashText(JSON.stringify([parentHash, blockTokens.map(token => token.id)]));
    const hash = start + TOY_BLOCK_TOKENS < tokens.length ? digest.toString(16).padStart(8, "0") : null;
    blocks.push({start, tokens: blockTokens, parentHash, hash});
  }
  return blocks;
}

// runWithBlockCache stores the blocks of storedTokens, then runs `tokens`, reusing each block whose hash matches.
// A block is `stale` if its reused entries differ from those that a run with no cache computes.
function runWithBlockCache(storedTokens, tokens, chained) {
  const storedBlocks = splitIntoBlocks(storedTokens, chained), storedCache = computeKVCache(storedTokens);
  const correctCache = computeKVCache(tokens), cache = createKVCache(), blocks = splitIntoBlocks(tokens, chained);
  let probabilities;
  for (const block of blocks) {
    const match = block.hash && storedBlocks.find(stored => stored.hash === block.hash);
    block.hit = Boolean(match);
    if (!match) {
      ({probabilities} = runForward(block.tokens, cache));
      continue;
    }
    cache.forEach((entries, layer) =>
      entries.push(...storedCache[layer].slice(match.start, match.start + TOY_BLOCK_TOKENS)));
    block.stale = cache.some((entries, layer) => entries.some((entry, position) =>
      position >= block.start && computeEntryDifference(entry, correctCache[layer][position]) > 0));
  }
  return {storedBlocks, blocks, probabilities};
}

function computeEntryDifference(entry, other) {
  return Math.max(computeMaxDifference(entry.key, other.key), computeMaxDifference(entry.value, other.value));
}
