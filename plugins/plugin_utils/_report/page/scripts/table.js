// Search, filter and sort for the table of nodes. The map dims what a filter leaves out.

const FIRST_ROWS = 50;

class NodeTable {
  constructor() {
    this.body = byId("table").tBodies[0];
    this.rows = [...this.body.rows].map((element) => ({
      element,
      place: Number(element.dataset.place),
      causes: element.dataset.causes.split(" "),
    }));
    this.cells = [...byId("map").children];
    this.most = FIRST_ROWS;
    // Without this script a node's link leads to its row. With it, the link opens the node and must not scroll.
    for (const { element } of this.rows) element.removeAttribute("id");
    for (const id of ["search", "status", "cause"]) byId(id).addEventListener("input", () => this.update());
    for (const heading of byId("table").tHead.rows[0].cells) heading.addEventListener("click", () => this.sortBy(heading));
    byId("show-all").addEventListener("click", () => this.limitTo(Infinity));
    this.update();
    this.body.classList.remove("paged");
  }

  filterBy({ status = "", cause = "" }) {
    [byId("search").value, byId("status").value, byId("cause").value] = ["", status, cause];
    this.update();
  }

  limitTo(most) {
    this.most = most;
    this.update();
  }

  update() {
    const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const [status, cause] = [byId("status").value, byId("cause").value];
    const text = (row) => (row.text ??= [
      ...[...row.element.cells].map((cell) => cell.textContent), searchableText(row.place),
    ].join(" ").toLowerCase());
    this.matching = this.rows.filter((row) => (
      (!status || row.element.dataset.status === status)
      && (!cause || row.causes.includes(cause))
      && words.every((word) => text(row).includes(word))
    ));
    const count = this.matching.length;
    this.body.replaceChildren(...this.matching.slice(0, this.most).map((row) => row.element));
    byId("matches").value = (count < this.rows.length ? `${exact(count)} of ` : "") + plural(this.rows.length, "node");
    byId("show-all").hidden = count <= this.most;
    byId("show-all").textContent = `Show all ${exact(count)}`;
    this.highlight();
  }

  // The nodes of one cause, or else those that match the filters.
  highlight(cause) {
    const lit = new Set(cause ? this.rows.filter((row) => row.causes.includes(cause)) : this.matching);
    for (const row of this.rows) this.cells[row.place].classList.toggle("dimmed", !lit.has(row));
  }

  sortBy(heading) {
    const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const collator = new Intl.Collator("en", { numeric: true });
    for (const row of this.rows) {
      const cell = row.element.cells[heading.cellIndex];
      const text = cell.dataset.sort ?? cell.textContent;
      row.key = text && "sort" in cell.dataset ? Number(text) : text;
    }
    // What is unknown goes last, whichever way the rest is sorted.
    this.rows.sort(({ key: a }, { key: b }) => (
      a === "" || b === "" ? (a === "") - (b === "") : direction * (typeof a === "number" ? a - b : collator.compare(a, b))
    ));
    this.update();
  }

  neighbours(place) {
    const rows = this.matching.some((row) => row.place === place) ? this.matching : this.rows;
    const at = rows.findIndex((row) => row.place === place);
    return [rows[at - 1]?.place, rows[at + 1]?.place];
  }
}
