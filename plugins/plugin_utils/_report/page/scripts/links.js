// A node's links between GPUs, as a heat map for each metric.

const LINK_MARKS = {
  fail: "Past the limit that fails",
  warn: "Past the limit that warns",
  outlier: "An outlier among like links",
  error: "No result",
  absent: "No link",
  blank: "No such figure for this link",
  rings: {
    fail: "The link failed",
    warn: "The link has a warning",
    error: "The link was not tested to the end",
    skip: "A finding on a GPU, the pair or the node stands for this link",
  },
};

const linkEnds = (link) => link.id.split(">");

// The map's rows and columns: every GPU of the node, and any other address that a link names.
function linkAxis(links, gpus) {
  const listed = gpus.filter((gpu) => gpu.label).sort((a, b) => a.index - b.index);
  const addresses = new Set([...listed.map((gpu) => gpu.label), ...links.flatMap(linkEnds)]);
  return [...addresses].map((address) => (
    { address, label: String(listed.find((gpu) => gpu.label === address)?.index ?? address), title: address }
  ));
}

// `metric` is null if no link has any figure.
function linkCell(link, metric, route, pick) {
  if (!link) return { mark: "absent", title: `${route}: no link` };
  const rate = metric && rateLike(metric, link);
  const ring = link.status !== "pass" && link.status;
  if (rate) {
    const title = `${route}: ${rateFigure(rate)} ${rate.unit}; ${limitsInWords(rate)}`;
    return { value: rate.value, text: rateFigure(rate), mark: isFlagged(rate) && rate.status, ring, title, pick };
  }
  return link.tested.length
    ? { mark: "blank", ring, title: `${route}: no such figure`, pick }
    : { mark: "error", ring: ring === "fail" && ring, title: `${route}: no result`, pick };
}

// Describes the limits that the rules used for each kind of link.
function linkLimits(links, metric) {
  const measured = links.map((link) => [link, rateLike(metric, link)]).filter(([, rate]) => rate);
  return [...new Set(measured.map(([link, rate]) => [link.name, limitsInWords(rate)].filter(Boolean).join(": ")))];
}

function linkMap(links, axis, metric, show) {
  const withId = new Map(links.map((link) => [link.id, link]));
  const cell = (from, to) => {
    const link = withId.get(`${from.address}>${to.address}`);
    return from === to ? null : linkCell(link, metric, `GPU ${from.label} to GPU ${to.label}`, () => show(link));
  };
  return heatMap({
    caption: [
      html("b", metric ? rateName(metric) : "No figures"), " ",
      html("span.quiet", [metric?.unit, "from the row's GPU to the column's"].filter(Boolean).join(", ")),
    ],
    corner: "GPU",
    rows: axis,
    columns: axis,
    cells: axis.map((from) => axis.map((to) => cell(from, to))),
    meanings: LINK_MARKS,
    notes: metric ? linkLimits(links, metric) : [],
  });
}

// The card opens on the first metric that has a marked cell.
function linksCard(links, gpus) {
  const [metrics, axis, chosen] = [distinctRates(links), linkAxis(links, gpus), html("div.chosen-link")];
  const show = (link) => chosen.replaceChildren(subjectCard(link, true));
  const pick = (link) => {
    show(link);
    rememberPart(subjectKey(link));
    chosen.scrollIntoView({ block: "nearest" });
  };
  const maps = (metrics.length ? metrics : [null]).map((metric) => linkMap(links, axis, metric, pick));
  const marked = metrics.map((metric) => links.filter((link) => isFlagged(rateLike(metric, link) ?? {})).length);
  const buttons = metrics.map((metric, index) => (
    html("button", { type: "button" }, rateName(metric), marked[index] > 0 && html("small", `${marked[index]} marked`))
  ));
  const showMetric = (shown) => {
    maps.forEach((map, index) => map.classList.toggle("away", index !== shown));
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === shown));
  };
  buttons.forEach((button, index) => button.addEventListener("click", () => showMetric(index)));
  links.filter((link) => link.isSought).forEach(show);
  showMetric(Math.max(marked.findIndex(Boolean), 0));
  return [
    html("div.card.links",
      buttons.length > 1 && html("div.switch", { role: "group", "aria-label": "Metric" }, buttons),
      html("div.link-maps", maps),
      html("p.quiet.pick-hint", "Choose a cell to see all of that link.")),
    chosen,
  ];
}
