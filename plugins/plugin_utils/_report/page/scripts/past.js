// Shows a subject's values from earlier runs beside its present values.

function sparkline(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  // A minimum span keeps noise from looking like a trend.
  const span = Math.max(high - low, 0.2 * high) || 1;
  const points = values.map((value, index) => [
    2 + (40 * index) / (values.length - 1), 7 - (10 * (value - (low + high) / 2)) / span,
  ].map((each) => each.toFixed(1)));
  const [cx, cy] = points.at(-1);
  return svg("svg", { class: "spark", height: 14, "aria-hidden": true },
    svg("polyline", { class: "trace", points: points.join(" ") }), svg("circle", { cx, cy, r: 2 }));
}

const trendText = (values, unit) => values.map((value) => rateFigure({ value, unit })).join(" → ");

function ratePast(rate, subject) {
  const past = subject.past.find(({ label }) => label === rate.label);
  if (!past) return null;
  const earlier = past.values.length ? past.values.slice(0, -1) : [rate.value];
  return html("span.past", `earlier ${trendText(earlier, past.unit)}`,
    past.values.length > 0 && sparkline([...earlier, rate.value]));
}

// Shows the trends of the metrics that have no bar. A metric that has not changed is only named.
function pastPanel({ past, rates }) {
  const others = past.filter(({ label }) => !rates.some((rate) => rate.label === label));
  const moved = others.filter(({ values }) => values.length);
  const steady = others.filter(({ values }) => !values.length).map(({ label }) => label);
  const row = ({ label, unit, values }) => [label, [
    sparkline(values),
    html("span",
      html("span.quiet", `${trendText(values.slice(0, -1), unit)} → `),
      html("b", `${rateFigure({ value: values.at(-1), unit })} ${unit}`.trim())),
  ]];
  return others.length > 0 && panel("div.wide.trends", "From earlier runs to this one",
    moved.length > 0 && definitions(moved.map(row)),
    steady.length > 0 && html("p.quiet", `Unchanged: ${steady.join(" · ")}`));
}
