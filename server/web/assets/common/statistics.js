// Sums and medians.

const sumBy = (items, getValue) => items.reduce((total, item, index) => total + getValue(item, index), 0);

function computeMedian(values) {
  const sorted = Float64Array.from(values).sort(), middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

// countCommonPrefix returns the number of leading items that are equal in both arrays.
function countCommonPrefix(first, second) {
  let count = 0;
  while (count < first.length && count < second.length && first[count] === second[count]) count++;
  return count;
}
