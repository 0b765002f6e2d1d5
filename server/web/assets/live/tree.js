// The prefix tree. The server sends it when it has changed, and the countdowns run here.

const formatBranchSource = ({source}) => source === "none" ? "not stored" : formatSource(source);

class PrefixTree {
  #nodes = new Map(); // by branch id
  #clockSkewMs = 0;   // the server's clock minus the browser's

  draw({now, branches, hidden_count}, showTenants) {
    this.#clockSkewMs = Date.parse(now) - Date.now();
    const previousNodes = this.#nodes, roots = h("ul");
    this.#nodes = new Map();
    for (const branch of branches) {
      const node = this.#createNode(branch, previousNodes.get(branch.id), showTenants);
      (this.#nodes.get(branch.parent)?.children ?? roots).append(node.item);
      this.#nodes.set(branch.id, node);
    }
    setChildrenKeepingFocus($("tree"), roots, createPlaceholder("Nothing is cached."),
      hidden_count > 0 && h("p.quiet", `${formatCount(hidden_count)} older branches are not shown.`));
  }

  #createNode(branch, previousNode, showTenants) {
    const expiresMs = Date.parse(branch.expires), renewed = expiresMs > previousNode?.expiresMs;
    const node = {expiresMs, countdown: h("span"), ttlBar: h("i.ttl-bar"), children: h("ul")};
    const tenant = showTenants && branch.start_block === 0 && h("code", branch.tenant.slice(0, 4));
    const button = h(`button.branch.${renewed ? "renewed" : ""}`, {
      value: branch.id, onclick: () => this.#openBranch(branch.id).catch(showError),
      style: {"--size": Math.log2(1 + branch.blocks), "--tier": `var(--${branch.source}, var(--baseline))`},
    }, h("span", h("b", formatPlural(branch.blocks, "block")), " ", formatBranchSource(branch), tenant),
    node.countdown, node.ttlBar);
    return {...node, item: h("li", button, node.children)};
  }

  updateCountdowns(ttlMs) {
    for (const [id, node] of this.#nodes) {
      if (!(node.expiresMs > 0)) continue; // the zero time: it never expires
      const remainingMs = node.expiresMs - this.#clockSkewMs - Date.now();
      if (remainingMs <= 0) {
        node.item.remove();
        this.#nodes.delete(id);
      }
      node.countdown.textContent = formatCountdown(remainingMs);
      node.ttlBar.style.scale = `${Math.min(1, remainingMs / ttlMs)} 1`;
    }
  }

  async #openBranch(id) {
    const {branch, ancestors, children, child_count} = await getJSON("branch", {id});
    const getEndToken = one => (one.start_block + one.blocks) * BLOCK_TOKENS;
    const formatRange = one => `${formatCount(one.start_block * BLOCK_TOKENS)} to ${formatCount(getEndToken(one) - 1)}`;
    const formatExpiry = one => Date.parse(one.expires) > 0 ? formatTime(new Date(one.expires)) : "Never";
    const createBranchTable = list => createTable(["Tokens", "Blocks", "Stored in", "Expires"], list.map(one => [
      h("button.link", {value: one.id, onclick: () => this.#openBranch(one.id).catch(showError)}, formatRange(one)),
      formatCount(one.blocks), formatBranchSource(one), formatExpiry(one),
    ]));
    const bytesPerToken = session.setup.models.find(model => model.name === branch.model)?.kv_bytes_per_token;
    const size = bytesPerToken ? `${formatBytes(bytesPerToken * branch.blocks * BLOCK_TOKENS)} of keys and values` : "";
    const subtitle = [`ends in block hash ${branch.id}`, branch.model, branch.tenant && `tenant ${branch.tenant}`];
    openDialog("Branch", subtitle.filter(Boolean).join(" · "),
      h("dl.figures",
        createFigure("Blocks", formatCount(branch.blocks), `tokens ${formatRange(branch)}`),
        createFigure("Stored in", formatBranchSource(branch), size),
        createFigure("Expires", formatExpiry(branch), "A read renews it")),
      h("p", `A prompt that begins with these ${formatCount(getEndToken(branch))} tokens reuses all of them.`),
      ancestors.length > 0 && [h("h3", "The prefix before it"), createBranchTable(ancestors)],
      child_count > 0 && [h("h3", formatPlural(child_count, "continuation")), createBranchTable(children)],
      child_count > children.length && h("p.quiet", `The ${children.length} most recently used are listed.`));
  }
}
