// Search, filter and sort for the table of nodes. The map dims what a filter leaves out.

const FIRST_ROWS = 50;

const headingName = (heading) => heading.querySelector("button").firstChild.textContent;

class NodeTable {
  // `onChange` is called when the reader has changed the table's state.
  constructor(onChange) {
    this.body = byId("table").tBodies[0];
    this.headings = [...byId("table").tHead.rows[0].cells];
    this.unsorted = [...this.body.rows].map((element) => ({
      element,
      link: element.querySelector("a"),
      place: Number(element.dataset.place),
      statuses: element.dataset.status.split(" "),
      causes: element.dataset.causes.split(" "),
      anchor: element.id,
    }));
    this.cells = new Map([...byId("map").querySelectorAll("a")].map((cell) => [Number(cell.dataset.place), cell]));
    // Without scripts, a node's link scrolls to the row with this id. With scripts, the link opens the node instead.
    for (const { element } of this.unsorted) element.removeAttribute("id");
    const change = (how) => () => {
      how?.();
      this.update();
      onChange();
    };
    for (const id of ["search", "status", "cause"]) byId(id).addEventListener("input", change());
    for (const heading of this.headings) {
      const name = headingName(heading);
      heading.addEventListener("click", change(() => this.sortBy(this.sort === name ? `-${name}` : name)));
    }
    byId("show-all").addEventListener("click", change(() => { this.showsAll = true; }));
    byId("filtered-out").querySelector("button").addEventListener("click", change(() => {
      byId("status").value = byId("cause").value = "";
    }));
    this.state = {};
    this.body.classList.remove("paged");
  }

  // Causes and columns are stored by name, so that a URL still works in a later run's report.
  get state() {
    const [q, status, cause] = ["search", "status", "cause"].map((id) => byId(id).value);
    return { q, status, cause: this.causeName(cause), sort: this.sort, all: this.showsAll && "1" };
  }

  set state({ q = "", status = "", cause, sort, all }) {
    byId("search").value = q;
    byId("status").value = [...byId("status").options].some(({ value }) => value === status) ? status : "";
    byId("cause").value = [...byId("cause").options].find(({ text }) => text === cause)?.value ?? "";
    this.showsAll = Boolean(all);
    this.sortBy(sort);
    this.update();
  }

  get isFiltered() {
    return this.matching.length < this.rows.length;
  }

  get filterInWords() {
    const { q, status, cause } = this.state;
    const parts = [q.trim() && `the search "${q.trim()}"`, status && `the status ${STATUS_WORDS[status] ?? "not loaded"}`, cause && `the cause ${cause}`];
    return parts.filter(Boolean).join(" and ");
  }

  causeName(number) {
    return number && [...byId("cause").options].find(({ value }) => value === number).text;
  }

  update() {
    const [status, cause] = [byId("status").value, byId("cause").value];
    const anyNodeHas = (wanted) => this.rows.some((row) => wanted.test(textOf(row)));
    const isHostName = (word) => this.rows.some((row) => row.link.textContent.toLowerCase() === word);
    this.patterns = patternsOf(byId("search").value, anyNodeHas, isHostName);
    const hits = this.rows.filter((row) => this.patterns.every((wanted) => wanted.test(textOf(row))));
    this.matching = hits.filter((row) => (!status || row.statuses.includes(status)) && (!cause || row.causes.includes(cause)));
    if (this.patterns.length && !this.sort) this.putExactNameFirst();
    const hidden = this.patterns.length ? hits.length - this.matching.length : 0;
    byId("filtered-out").hidden = !hidden;
    byId("filtered-out").firstChild.textContent = `The filter hides ${plural(hidden, "node")} that the search found.`;
    this.draw();
    this.highlight();
  }

  // node1 comes before node10 and node18, whatever their statuses. The name's domain may be left out.
  putExactNameFirst() {
    const words = byId("search").value.toLowerCase().split(/\s+/);
    const isNamed = ({ link }) => words.some((word) => `${link.textContent.toLowerCase()}.`.startsWith(`${word}.`));
    this.matching = [...this.matching.filter(isNamed), ...this.matching.filter((row) => !isNamed(row))];
  }

  draw(most = this.showsAll ? this.rows.length : FIRST_ROWS) {
    const [count, shown] = [this.matching.length, this.matching.slice(0, most)];
    for (const row of shown) this.markHits(row);
    this.body.replaceChildren(...shown.map((row) => row.element));
    byId("matches").value = (this.isFiltered ? `${exact(count)} of ` : "") + plural(this.rows.length, "node");
    byId("show-all").hidden = count <= most;
    byId("show-all").textContent = `Show all ${exact(count)}`;
    markCutTables();
  }

  markHits(row) {
    const { notes, at } = hitsOf(row, this.patterns);
    row.link.href = addressOfState({ view: row.anchor, at });
    row.element.cells[0].replaceChildren(row.link, ...notes.map((note) => html("small.hit", note)));
  }

  // On the map, dims all but the nodes of `cause`. Without a cause, dims the nodes that the filters leave out.
  highlight(cause) {
    const lit = new Set(cause ? this.rows.filter((row) => row.causes.includes(cause)) : this.matching);
    for (const row of this.rows) this.cells.get(row.place).classList.toggle("dimmed", !lit.has(row));
  }

  // `sort` is a column's name, with a minus before it for the descending order.
  sortBy(sort) {
    const heading = this.headings.find((each) => headingName(each) === sort?.replace(/^-/, ""));
    [this.rows, this.sort] = [[...this.unsorted], heading && sort];
    for (const each of this.headings) each.removeAttribute("aria-sort");
    if (!heading) return;
    const direction = sort.startsWith("-") ? -1 : 1;
    heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const collator = new Intl.Collator("en", { numeric: true });
    for (const row of this.rows) {
      const cell = row.element.cells[heading.cellIndex];
      const text = cell.dataset.sort ?? cell.textContent;
      row.key = text && "sort" in cell.dataset ? Number(text) : text;
    }
    // Empty cells go last in either direction.
    this.rows.sort(({ key: a }, { key: b }) => (
      a === "" || b === "" ? (a === "") - (b === "") : direction * (typeof a === "number" ? a - b : collator.compare(a, b))
    ));
  }

  neighbours(place) {
    const rows = this.matching.some((row) => row.place === place) ? this.matching : this.rows;
    const at = rows.findIndex((row) => row.place === place);
    return [rows[at - 1]?.place, rows[at + 1]?.place];
  }
}
