// The table of totals: a row for each provider, with a menu of its models.

class TotalsTable {
  #totals = [];
  #rows = new Map(); // by provider

  // draw updates the rows in place, so that an open menu stays open while requests arrive.
  draw(totals) {
    this.#totals = totals.filter(total => total.requests > 0);
    const providers = Map.groupBy(this.#totals, total => total.provider);
    const rowsExist = providers.size === this.#rows.size && providers.keys().every(name => this.#rows.has(name));
    if (!rowsExist || providers.size === 0) this.#createRows([...providers.keys()]);
    for (const [provider, prices] of providers) {
      const {menu} = this.#rows.get(provider), isNew = menu.length === 0;
      setOptions(menu, prices.map(({price}) => [price, price]));
      if (isNew && prices.some(({price}) => price === session.setup.price)) menu.value = session.setup.price;
      this.#updateRow(provider);
    }
  }

  #createRows(providers) {
    this.#rows = new Map(providers.map(provider => [provider, {
      menu: h("select.plain", {
        name: provider, ariaLabel: `Model of ${provider}`, onchange: () => this.#updateRow(provider),
      }),
      cells: {uncached_usd: h("span"), as_sent_usd: h("span"), billed_usd: h("span")},
    }]));
    const rows = [...this.#rows.values()].map(({menu, cells}) => [menu, ...Object.values(cells)]);
    setChildren($("totals"), rows.length > 0
      ? createTable(["Model", "Uncached", "As sent", "Best case"], rows, "stackable")
      : createPlaceholder("Nothing has been billed yet."));
  }

  #updateRow(provider) {
    const {menu, cells} = this.#rows.get(provider), total = this.#totals.find(({price}) => price === menu.value);
    for (const field in cells) {
      setChildren(cells[field], formatUSD(total[field]),
        field !== "uncached_usd" && h("span.quiet.line", formatSaving(total[field], total.uncached_usd)));
    }
  }
}
