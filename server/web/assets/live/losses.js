// The costliest misses: those of this server's cache and those that only a provider would have, ranked together.

const MAX_LISTED_LOSSES = 5;

// listLosses returns a receipt's avoidable losses. A miss's dollars come off the best-case bill, and a provider's
// loss off the bill as sent.
function listLosses(receipt) {
  const {miss, bill} = receipt, losses = [];
  if (miss?.lost_tokens) {
    const name = formatMiss(miss);
    losses.push({key: name, name, fix: miss.fix, ms: 1000 * (miss.lost_seconds ?? 0), usd: miss.lost_usd ?? 0});
  }
  if (hasProviderLoss(bill)) {
    const name = formatCode(bill.advice_code), usd = bill.advice_usd;
    losses.push({key: `${name} at the provider`, name, fix: bill.advice, ms: 0, usd, atProvider: true});
  }
  return losses;
}

function rankLosses(receipts) {
  const groups = Map.groupBy(receipts.flatMap(listLosses), loss => loss.key).values().map(losses => ({
    ...losses.at(-1), count: losses.length, ms: sumBy(losses, loss => loss.ms), usd: sumBy(losses, loss => loss.usd),
  }));
  return [...groups].sort((a, b) => b.usd - a.usd || b.ms - a.ms);
}

function drawLosses(receipts, selectedKey, selectKey) {
  const groups = rankLosses(receipts).slice(0, MAX_LISTED_LOSSES), [first] = groups;
  const createRow = ({key, name, count, ms, usd, fix, atProvider}) => h("button.loss",
    {value: key, ariaPressed: key === selectedKey, onclick: () => selectKey(key === selectedKey ? null : key)},
    h("span", h("b", name), h("span.quiet", ` × ${formatCount(count)}`)),
    h("span.right.quiet", atProvider ? "at the provider" : formatDuration(ms)), h("b.right", formatUSD(usd)),
    createMeter(first.usd ? usd / first.usd : ms / first.ms, "loss-bar"), h("span.quiet.fix", fix));
  setChildrenKeepingFocus($("losses"), groups.map(createRow),
    !first && createPlaceholder("No miss so far could have been avoided."));
}
