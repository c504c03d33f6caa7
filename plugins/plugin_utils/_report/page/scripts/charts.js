// The small charts in a node's view. Widths are percentages, so a chart fits any screen and its text keeps its size.

const percent = (share) => `${(100 * share).toFixed(2)}%`;

function levelBar(share, ...marks) {
  return svg("svg", { height: 16, "aria-hidden": true },
    svg("rect", { class: "track", y: 4, width: "100%", height: 8, rx: 4 }),
    svg("rect", { class: "level", y: 4, width: percent(Math.min(share, 1)), height: 8, rx: 4 }),
    marks);
}

function rateBar(rate) {
  const full = Math.max(rate.nominal ?? 0, rate.value, 1.12 * Math.max(rate.warn, rate.fail, rate.median)) || 1;
  const marks = ["fail", "warn"].filter((status) => rate[status]).map((status) => {
    const x = percent(rate[status] / full);
    return svg("line", { class: `limit ${status}`, x1: x, x2: x, y1: 0, y2: 16 });
  });
  if (rate.median) marks.push(svg("circle", { class: "peers", cx: percent(rate.median / full), cy: 8, r: 3.5 }));
  // Without a limit or peers to compare with, the bar would always be full, so none is drawn.
  return marks.length ? levelBar(rate.value / full, marks) : svg("svg", { height: 0 });
}

function timeChart(title, unit, values, seconds, limit) {
  const readings = values.filter(known);
  if (!readings.length) return null;
  const peak = Math.max(...readings);
  const top = Math.max(1.08 * Math.max(peak, limit ?? 0), unit === "°C" ? 100 : 1);
  const y = (value) => (64 - (60 * value) / top).toFixed(1);
  const x = (index) => percent(values.length > 1 ? index / (values.length - 1) : 0.5);
  const segments = values.map((value, index) => {
    const next = known(values[index + 1]) ? index + 1 : index;
    return known(value) && svg("line", { class: "trace", x1: x(index), y1: y(value), x2: x(next), y2: y(values[next]) });
  });
  const summary = `${readings[0]} → ${readings.at(-1)}, peak ${peak} ${unit}`;
  return html("figure.course",
    html("figcaption", html("b", title), html("span.quiet", summary)),
    svg("svg", { height: 80, role: "img", "aria-label": `${title}: ${summary}` },
      svg("rect", { class: "track", width: "100%", height: 64, rx: 4 }),
      limit && svg("line", { class: "cap", x1: 0, x2: "100%", y1: y(limit), y2: y(limit) }),
      segments,
      values.length === 1 && svg("circle", { class: "level", cx: "50%", cy: y(peak), r: 3 }),
      svg("text", { y: 77 }, "0 s"),
      limit && svg("text", { x: "50%", y: 77, "text-anchor": "middle" }, `dashed: limit ${limit} ${unit}`),
      svg("text", { x: "100%", y: 77, "text-anchor": "end" }, duration(seconds))));
}
