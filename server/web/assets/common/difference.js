// The first difference between two excerpts of prompts.

// showControlCharacters makes line endings and tabs visible, since a change in one is otherwise invisible.
const showControlCharacters = text => text.replaceAll("\r", "␍").replaceAll("\n", "↵").replaceAll("\t", "⇥");

// findFirstChange compares two lists of words and whitespace. The change begins at `start` in both, and ends at
// the nearest word that both contain afterwards. Later differences do not matter to a prefix cache.
function findFirstChange(before, now) {
  const start = countCommonPrefix(before, now);
  let beforeEnd = before.length, nowEnd = now.length;
  for (let index = start; index < before.length; index++) {
    const match = before[index].trim() ? now.indexOf(before[index], start) : -1;
    if (match >= 0 && index + match < beforeEnd + nowEnd) [beforeEnd, nowEnd] = [index, match];
  }
  while (beforeEnd > start && nowEnd > start && before[beforeEnd - 1] === now[nowEnd - 1]) {
    beforeEnd--;
    nowEnd--;
  }
  return {start, beforeEnd, nowEnd};
}

function createDifference(beforeText, nowText) {
  const [before, now] = [beforeText, nowText].map(text => text.match(/\r\n|\s|[^\s…]+|…/g) ?? []);
  const {start, beforeEnd, nowEnd} = findFirstChange(before, now);
  const createSide = (name, tag, words, end) => {
    const joinWords = (from, to) => showControlCharacters(words.slice(from, to).join(""));
    return [h("dt", name), h("dd", joinWords(0, start), end > start && h(tag, joinWords(start, end)), joinWords(end))];
  };
  return h("dl.difference", createSide("Before", "del", before, beforeEnd), createSide("Now", "ins", now, nowEnd));
}
