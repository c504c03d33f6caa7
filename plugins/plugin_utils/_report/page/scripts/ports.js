// Draws a node's ports as one table. A port's row holds the results of every probe.

// A printed page or a narrow window has no room for the columns, so each cell carries its own heading in `data-label`.
function portRate(metric, port) {
  const rate = rateLike(metric, port);
  if (!rate) return html("td.number.none", "–");
  const limits = limitsInWords(rate);
  return html("td.number", { title: limits, "data-label": [rateName(rate), rate.unit].filter(Boolean).join(", ") },
    isFlagged(rate) && [badge(rate.status, flagWord(rate)), " "], rateFigure(rate),
    isFlagged(rate) && html("small", limits),
    ratePast(rate, port));
}

const portReading = (label, text) => (text ? html("td", { "data-label": label }, text) : html("td.none", "–"));

// Makes the full-width row of findings that goes under a port's row.
function portFindingsRow(port, width) {
  const needsALook = port.status !== "pass" || port.findings.some(({ status }) => status !== "skip") || port.rates.some(isFlagged);
  const findings = needsALook ? findingsOfSubject(port) : [];
  return findings.length > 0 && html("tr.port-findings", html("td", { colspan: width }, findings));
}

function portsTable(ports) {
  const metrics = distinctRates(ports);
  const labels = [...new Set(ports.flatMap((port) => port.readings.map(([label]) => label)))];
  const readingsOf = (port, label) => [...new Set(port.readings.filter(([own]) => own === label).map(([, text]) => text))];
  const heading = (kind, ...content) => html(kind, { scope: "col" }, content);
  const row = (port) => html(port.isSought ? "tr.port.sought" : "tr.port",
    html("td", badge(port.status)), html("td", html("code", port.id), port.guid && html("small", { title: "GUID" }, port.guid)), html("td", port.name ?? "–"),
    metrics.map((metric) => portRate(metric, port)),
    labels.map((label) => portReading(label, readingsOf(port, label).join(" / "))));
  return html("div.card.scrolls", html("table.ports.stacks",
    html("thead", html("tr",
      ["Status", "Port", "Card"].map((label) => heading("th", label)),
      metrics.map((metric) => heading("th.number", rateName(metric), html("small", metric.unit))),
      labels.map((label) => heading("th", label)))),
    html("tbody", ports.map((port) => [row(port), portFindingsRow(port, 3 + metrics.length + labels.length)]))));
}
