// Draws a heat map. The map is an HTML table, so that a screen reader can name each cell's row and column.

// Each mark has a sign of its own, so that colour is never the only cue.
const HEAT_SIGNS = { fail: "✕", warn: "!", outlier: "◆", error: "?", absent: "–", blank: "·" };

// Scales values from 0 (lowest) to 1 (highest). A minimum span keeps noise from looking like a pattern.
function heatScale(values) {
  const high = Math.max(...values);
  const low = Math.min(...values, 0.75 * high);
  return { low, high, share: (value) => (high > low ? (value - low) / (high - low) : 0) };
}

function heatCell(cell, scale) {
  if (!cell) return html("td");
  const { value, text, mark, ring, title, pick } = cell;
  const classes = ["tile", mark && `is-${mark}`, ring && `ring-${ring}`].filter(Boolean).join(".");
  const style = known(value) && `--heat: ${scale.share(value).toFixed(2)}`;
  const tile = html(`${pick ? "button" : "span"}.${classes}`, { style, title, type: pick && "button" },
    mark && html("i", HEAT_SIGNS[mark]), text);
  if (pick) tile.addEventListener("click", pick);
  return html("td", tile);
}

// rows, columns: lists of { label, title }.
// cells: a list of rows. A cell is null or { value, text, title, mark, ring, pick }, and every field is optional.
//   `mark` is a key of HEAT_SIGNS, `ring` is a status that is drawn as a border, and a click calls `pick`.
// meanings: the legend's text for each mark and, under `rings`, for each ring. Only those in use are listed.
function heatMap({ caption, corner, rows, columns, cells, meanings, notes }) {
  const present = cells.flat().filter(Boolean);
  const values = present.map((cell) => cell.value).filter(known);
  const scale = heatScale(values);
  const heading = (scope, { label, title }) => html("th", { scope, title }, label);
  const rings = Object.keys(meanings.rings).filter((ring) => present.some((cell) => cell.ring === ring));
  const marks = Object.keys(HEAT_SIGNS).filter((mark) => present.some((cell) => cell.mark === mark));
  return html("figure.heat",
    html("figcaption", caption),
    html("div.scrolls", html("table.heat-grid",
      html("thead", html("tr", html("th.corner", corner), columns.map((column) => heading("col", column)))),
      html("tbody", rows.map((row, index) => (
        html("tr", heading("row", row), cells[index].map((cell) => heatCell(cell, scale)))
      ))))),
    html("div.heat-legend",
      values.length > 0 && html("p", figure(scale.low), html("span.ramp"), figure(scale.high)),
      marks.map((mark) => html("p", html(`span.tile.is-${mark}`, html("i", HEAT_SIGNS[mark])), meanings[mark])),
      rings.map((ring) => html("p", html(`span.tile.ring-${ring}`), meanings.rings[ring])),
      notes.map((note) => html("p.quiet", note))));
}
