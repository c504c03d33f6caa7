// The fleet's heat maps, of nodes by rails.

const FIRST_MAP_ROWS = 32;
const MAP_MARKS = {
  fail: "Past the limit that fails",
  warn: "Past the limit that warns",
  error: "No result",
  absent: "Not tested, or no such port",
  rings: {
    fail: "The port failed",
    warn: "The port has a warning",
    error: "The port was not tested to the end",
  },
};

function fleetMapCell(name, anchor, unit, cell) {
  const pick = () => { location.hash = anchor; };
  if (!cell) return { mark: "absent", title: `${name}: not tested, or no such port`, pick };
  const [id, status, value, past] = cell;
  const ring = status in MAP_MARKS.rings && status;
  return known(value)
    ? { value, text: figure(value), mark: past, ring, title: `${name}, ${id}: ${figure(value)} ${unit}`, pick }
    : { mark: "error", ring, title: `${name}, ${id}: no result`, pick };
}

function fleetMap({ label, unit, by, columns, rows }) {
  const card = html("div.card.links");
  const draw = (shown) => {
    const more = shown.length < rows.length && html("button", { type: "button" }, `Show all ${exact(rows.length)}`);
    if (more) more.addEventListener("click", () => draw(rows));
    card.replaceChildren(...[
      heatMap({
        caption: [html("b", label), " ", html("span.quiet", `${unit}, the best with any partner`)],
        corner: capitalized(by),
        rows: shown.map(([name, anchor]) => ({ label: html("a", { href: `#${anchor}` }, name), title: name })),
        columns: columns.map((column) => ({ label: String(column) })),
        cells: shown.map(([name, anchor, cells]) => cells.map((cell) => fleetMapCell(name, anchor, unit, cell))),
        meanings: MAP_MARKS,
        notes: ["Nodes that need a look come first. Choose one to see each of its pairs."],
      }),
      more,
    ].filter(Boolean));
  };
  draw(rows.slice(0, FIRST_MAP_ROWS));
  return card;
}

byId("network")?.append(...JSON.parse(byId("maps").textContent).map(fleetMap));
