// Draws the fleet's heat maps, which have a row for each node and a column for each rail.

const FIRST_MAP_ROWS = 32;
const MAP_MARKS = {
  fail: "Past the limit that fails",
  warn: "Past the limit that warns",
  error: "No result, or wrong data",
  blank: "Tested only together with the node's other ports",
  absent: "Not tested, or no such port",
  rings: {
    fail: "The port failed",
    warn: "The port has a warning",
    error: "The port was not tested to the end",
    skip: "The port was not judged",
  },
};

function fleetMapCell([name, anchor, nodeStatus], unit, cell) {
  const [id, status, value, mark] = cell ?? [];
  const pick = () => { location.hash = addressOfState({ view: anchor, at: id && `port ${id}` }); };
  if (!cell || (status === "skip" && !known(value) && nodeStatus !== "fail" && nodeStatus !== "error")) {
    return { mark: "absent", title: `${name}: not tested, or no such port`, pick };
  }
  const ring = status in MAP_MARKS.rings && status;
  const title = (words) => `${name}, ${id}: ${words}${ring ? `. ${MAP_MARKS.rings[ring]}` : ""}`;
  if (known(value)) return { value, text: figure(value), mark, ring, title: title(`${figure(value)} ${unit}`), pick };
  // AWS EFA cards are tested only together, so a card without a rate on a sound node is not a fault.
  return ["pass", "warn"].includes(nodeStatus)
    ? { mark: "blank", ring, title: title("no rate of its own"), pick }
    : { mark: "error", ring, title: title("no result, or wrong data"), pick };
}

// A domain that all host names share is cut off, to leave room for the cells on a phone.
function sharedDomain(names) {
  const [domain] = names[0].match(/\.[a-z].*$/i) ?? [""];
  return names.every((name) => name.endsWith(domain)) ? domain : "";
}

function fleetMapHeading([name, anchor, status], domain) {
  const word = STATUS_WORDS[status];
  const sign = html(`span.badge.${status}`, { role: "img", "aria-label": word });
  const short = name.slice(0, name.length - domain.length);
  return { label: html("a", { href: `#${anchor}` }, sign, html("span", short)), title: `${name}: ${word}` };
}

function fleetMap({ label, unit, by, columns, rows }) {
  const card = html("div.card.links.fleet-map");
  const domain = sharedDomain(rows.map(([name]) => name));
  const draw = (shown) => {
    const more = shown.length < rows.length && html("button", { type: "button" }, `Show all ${exact(rows.length)}`);
    if (more) more.addEventListener("click", () => draw(rows));
    const extent = more ? `. The first ${shown.length} of ${plural(rows.length, "node")}` : "";
    card.replaceChildren(...[
      heatMap({
        caption: [html("b", label), " ", html("span.quiet", `${unit}, the best with any partner${extent}`)],
        corner: capitalized(by),
        rows: shown.map((row) => fleetMapHeading(row, domain)),
        columns: columns.map((column) => ({ label: String(column) })),
        cells: shown.map((row) => row.at(-1).map((cell) => fleetMapCell(row, unit, cell))),
        meanings: MAP_MARKS,
        notes: [
          "The sign before a name is the node's result in this test. It also counts bad paths and groups, which no cell shows.",
          "Nodes that need a look come first. Choose a name to see the node's pairs, or a cell to see its port.",
        ],
      }),
      more,
    ].filter(Boolean));
  };
  draw(rows.slice(0, FIRST_MAP_ROWS));
  addEventListener("beforeprint", () => draw(rows));
  return card;
}

byId("network")?.append(...JSON.parse(byId("maps").textContent).map(fleetMap));
