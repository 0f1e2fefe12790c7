// The table of what is live, or held, at the chosen moment. A row's key is made of its names' codes, never of
// their text. Only the first rows become elements.

const ROWS_AT_ONCE = 100;

class BlockTable {
  // onHighlight takes a test for the groups that are selected or pass the filter, or nothing.
  constructor(onHighlight) {
    this.onHighlight = onHighlight;
    this.table = byId("table");
    this.body = this.table.tBodies[0];
    this.order = { key: "bytes", direction: -1 };
    this.selected = null;
    this.listenToControls();
    this.listenToRows();
  }

  show(state) {
    if (state.device !== this.state?.device) this.selected = null;
    this.state = state;
    this.gather();
  }

  keyOf({ tag, site }) {
    return (this.grouping === "site" ? 0 : tag) * this.state.device.names.length + (this.grouping === "tag" ? 0 : site);
  }

  gather() {
    const { device, sums } = this.state, rows = new Map();
    this.grouping = this.table.dataset.grouping = byId("grouping").value;
    this.blockState = Number(byId("state").value);
    for (const { group, bytes, blocks } of sums) {
      if (group.state !== this.blockState) continue;
      const key = this.keyOf(group);
      if (!rows.has(key))
        rows.set(key, { key, group, tag: nameOf(device, group.tag, "tag"), site: nameOf(device, group.site, "site"), bytes: 0n, blocks: 0 });
      rows.get(key).bytes += bytes;
      rows.get(key).blocks += blocks;
    }
    this.rows = [...rows.values()];
    if (!rows.has(this.selected)) this.selected = null;
    this.sort();
  }

  sort() {
    const { key, direction } = this.order, field = key === "share" ? "bytes" : key;
    const compare = (a, b) => (a > b) - (a < b);
    const byName = new Intl.Collator("en", { numeric: true }).compare;
    const byField = field === "tag" || field === "site" ? byName : compare;
    this.rows.sort((a, b) => direction * byField(a[field], b[field]) || compare(b.bytes, a.bytes));
    for (const heading of this.table.tHead.rows[0].cells) {
      if (heading.dataset.key === key) heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      else heading.removeAttribute("aria-sort");
    }
    this.filter();
  }

  filter() {
    const wanted = byId("filter").value.trim().toLowerCase();
    const fields = this.grouping === "both" ? ["tag", "site"] : [this.grouping];
    const passes = (row) => fields.some((field) => row[field].toLowerCase().includes(wanted));
    this.matches = wanted ? this.rows.filter(passes) : this.rows;
    if (!this.matches.some(({ key }) => key === this.selected)) this.selected = null;
    this.limit = ROWS_AT_ONCE;
    this.render();
  }

  rowElement(row, total) {
    const share = total ? Number(row.bytes) / Number(total) : 0, shareCell = element("td", { className: "share" }, formatShare(share));
    shareCell.style.setProperty("--share", `${100 * share}%`);
    const nameCell = (role) =>
      element("td", { className: row.group[role] < NAME_FIRST ? `${role} unnamed` : role, title: row[role] }, element("bdi", {}, row[role]));
    const node = element("tr", {}, nameCell("tag"), nameCell("site"), bytesElement("td", row.bytes, { className: "bytes" }),
      element("td", { className: "blocks" }, formatCount(row.blocks)), shareCell);
    node.dataset.key = row.key;
    return node;
  }

  render() {
    const total = this.state.totals[this.blockState].bytes, shown = this.matches.slice(0, this.limit);
    const selected = this.matches.slice(this.limit).filter(({ key }) => key === this.selected);
    this.body.replaceChildren(...[...shown, ...selected].map((row) => this.rowElement(row, total)));
    byId("more").hidden = shown.length === this.matches.length;
    const bytes = this.matches.reduce((sum, row) => sum + row.bytes, 0n);
    const blocks = this.matches.reduce((sum, row) => sum + row.blocks, 0);
    const rows = `${this.matches === this.rows ? "" : `${formatCount(this.matches.length)} of `}${plural(this.rows.length, "row")}`;
    byId("table-summary").textContent = this.rows.length
      ? `${rows}: ${formatBytes(bytes)} in ${plural(blocks, "block")}. Select a row to see it in the map.`
      : `Nothing is ${this.blockState === LIVE ? "live" : "held"} at this moment.`;
    this.markSelection();
  }

  // One row is in the tab order, and the arrows reach the rest.
  markSelection() {
    const nodes = [...this.body.rows], chosen = nodes.find((node) => Number(node.dataset.key) === this.selected);
    for (const node of nodes) {
      node.setAttribute("aria-current", node === chosen);
      node.tabIndex = node === (chosen ?? nodes[0]) ? 0 : -1;
    }
    const keys = chosen ? new Set([this.selected]) : this.matches !== this.rows && new Set(this.matches.map(({ key }) => key));
    this.onHighlight(keys ? (group) => group.state === this.blockState && keys.has(this.keyOf(group)) : null);
  }

  toggle(node) {
    const key = node ? Number(node.dataset.key) : null;
    this.selected = key === this.selected ? null : key;
    this.markSelection();
  }

  // Selects the row of a block in the map. In a merged map a block may have no row of its own.
  reveal(group) {
    if (!group) return this.toggle(null);
    byId("state").value = group.state;
    if (!this.matches.some(({ key }) => key === this.keyOf(group))) byId("filter").value = "";
    this.selected = this.keyOf(group);
    this.gather();
    const node = this.body.querySelector('[aria-current="true"]'), area = byId("table-area");
    if (node) area.scrollTop = node.offsetTop - area.clientHeight / 2;
  }

  listenToControls() {
    for (const id of ["state", "grouping"]) {
      byId(id).addEventListener("change", () => {
        this.selected = null;
        this.gather();
      });
    }
    byId("filter").addEventListener("input", () => this.filter());
    byId("more").addEventListener("click", () => {
      this.limit += 5 * ROWS_AT_ONCE;
      this.render();
    });
    this.table.tHead.addEventListener("click", ({ target }) => {
      const key = target.closest("th")?.dataset.key, first = key === "tag" || key === "site" ? 1 : -1;
      if (!key) return;
      this.order = { key, direction: key === this.order.key ? -this.order.direction : first };
      this.sort();
    });
  }

  listenToRows() {
    this.body.addEventListener("click", ({ target }) => this.toggle(target.closest("tr")));
    handleKeys(this.body, {
      ArrowDown: ({ target }) => target.nextElementSibling?.focus(),
      ArrowUp: ({ target }) => target.previousElementSibling?.focus(),
      Enter: ({ target }) => this.toggle(target),
      " ": ({ target }) => this.toggle(target),
      Escape: () => this.toggle(null),
    });
  }
}
