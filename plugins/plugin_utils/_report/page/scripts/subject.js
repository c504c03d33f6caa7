// Draws one subject in a node's view: a GPU, a port, a link, or the node itself.

const noun = (kind) => ({ gpu: "GPU", domain: "NVLink domain" }[kind] ?? kind);
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
const linkName = (gen, width) => `Gen${gen ?? "?"} x${width ?? "?"}`;
// If a probe ran more than once, the keys of its later runs end in a number.
const whichRun = (probe) => (/_\d+$/.test(probe) ? ` (${probe})` : "");
const panel = (kind, title, ...content) => html(kind, html("h4", title), content);

function subjectTitle(subject) {
  if (subject.kind !== "gpu") return capitalized(subject.label ?? subject.kind);
  return subject.isCpu ? "CPU device" : `GPU ${subject.index ?? "?"}`;
}

// The subject's name in the page's URL.
const subjectKey = (subject) => subject.label ?? subjectTitle(subject);

// nvidia-smi writes "GPU0" and "GPU 00000000:3B:00.0".
const WORD_BEFORE_A_GPU = /^gpu ?(?=\d)/;

// Returns the subject that a URL names: by its key or its id, or a GPU by its index, UUID, serial number, address or
// any of its MIG instances.
function soughtSubject(subjects, at) {
  const text = at?.trim().toLowerCase().replace(WORD_BEFORE_A_GPU, "");
  if (!text) return undefined;
  const address = pciAddressPattern(text);
  const names = (subject) => [
    subjectKey(subject), subjectTitle(subject), subject.id, subject.index, subject.uuid, subject.serial,
    subject.kind === "port" ? subject.id.split("/")[0] : null,
    ...(subject.instances ?? []).flatMap(({ id, uuid }) => [id, uuid]),
  ];
  return subjects.find((subject) => names(subject).some((name) => known(name) && String(name).toLowerCase() === text))
    ?? subjects.find((subject) => subject.kind === "gpu" && address?.test(subject.id));
}

const addressOf = (subject) => subject.kind === "gpu" && subject.label;

function identity(subject) {
  const { name, serial, uuid, about } = subject;
  const pairs = [["Model", name], ["Serial", serial], ["UUID", uuid], ["PCI address", addressOf(subject)]];
  return [...pairs.filter(([, text]) => text), ...about];
}

// `peersSign` is the symbol with which the bar beside this text marks the peers' median.
function limitsInWords(rate, peersSign = "") {
  const [sign, none] = rate.better === "higher" ? ["<", "no floor"] : [">", "no ceiling"];
  const bounds = ["fail", "warn"].filter((status) => known(rate[status]));
  const words = bounds.map((status) => `${status} ${sign} ${figure(rate[status])}`).join(", ");
  return (words || none) + (rate.median ? ` · ${peersSign}peers ${figure(rate.median)}` : "");
}

const rateName = (rate) => rate.label + whichRun(rate.probe);
const isFlagged = (rate) => Boolean(rate.status) && rate.status !== "pass";
const flagWord = (rate) => (rate.status === "outlier" ? "outlier" : rate.better === "higher" ? "low" : "high");
// A count has no unit, and no decimals.
const rateFigure = ({ value, unit }) => (!unit && Number.isInteger(value) ? exact(value) : figure(value));

// Returns one example of each metric that any of these subjects has.
const distinctRates = (subjects) => [
  ...new Map(subjects.flatMap((subject) => subject.rates).map((rate) => [rateName(rate), rate])).values(),
];
const rateLike = (model, subject) => subject.rates.find((rate) => rateName(rate) === rateName(model));

function rateRow(rate, subject) {
  const flagged = isFlagged(rate);
  return html(flagged ? `div.rate.${rate.status}` : "div.rate",
    html("span", rateName(rate)),
    rateBar(rate),
    html("b", `${rateFigure(rate)} ${rate.unit}`),
    html("span.quiet", flagged && badge(rate.status, flagWord(rate)), limitsInWords(rate, "○ ")),
    ratePast(rate, subject));
}

function hopLine(hop) {
  const [runs, can] = [linkName(hop.gen, hop.width), linkName(hop.capableGen, hop.capableWidth)];
  const notes = [runs !== can && `can do ${can}`, hop.errors && plural(hop.errors, "error")].filter(Boolean);
  const otherwise = hop.status !== "pass" ? "see the findings" : hop.gen && hop.width ? "at full rate" : "unknown";
  return html(`div.hop.${hop.status}`, html("b", runs), html("span", notes.join(", ") || otherwise));
}

function pathPanel({ probe, hidden, replays, hops }) {
  const device = (kind, ...addresses) => (
    html("div.device", html("b", kind), addresses.map((address) => address && html("code", address)))
  );
  const chain = hops.map((hop, index) => {
    const next = hops[index + 1];
    return [hopLine(hop), next ? device("Switch", hop.downstream, next.upstream) : device("GPU", hop.downstream)];
  });
  const notes = [hidden && "The ports above the GPU cannot be seen from here.", replays && `${plural(replays, "replay")}.`];
  return panel("div.wide", `PCIe path under load${whichRun(probe)}`,
    html("div.path", device(hops[0].upstream ? "Root port" : "Host", hops[0].upstream), chain),
    html("p.quiet", notes.filter(Boolean).join(" ")));
}

function chartsPanel(series) {
  const charts = series.flatMap(({ probe, powerLimit, seconds, power, temperature }) => [
    timeChart(`Power, ${probe}`, "W", power, seconds, powerLimit),
    timeChart(`Temperature, ${probe}`, "°C", temperature, seconds),
  ]).filter(Boolean);
  return charts.length > 0 && panel("div.wide", "Power and temperature over time", html("div.courses", charts));
}

function errorsInWords({ covered, bitErrors, wordErrors, failedTests, badBits }) {
  if (!bitErrors) return covered ? "No wrong bits." : "No result: the test did not finish, or missed a planted error.";
  const words = known(wordErrors) ? ` in ${plural(wordErrors, "word")}` : "";
  const bits = badBits.length ? `, at bit ${badBits.join(", ")}` : "";
  return `${plural(bitErrors, "wrong bit")}${words}${bits}; ${plural(failedTests, "test")} failed.`;
}

function memoryPanel(memory) {
  const share = memory.covered && memory.total ? memory.tested / memory.total : null;
  const extent = known(share) ? ` of ${bytes(memory.total)} (${Math.floor(100 * share)}%)` : " allocated";
  const row = (tag, cells) => html("tr", cells.map((cell) => html(tag, cell)));
  return panel("div.wide", `Memory test${whichRun(memory.probe)}`,
    known(share) && html("div.coverage", levelBar(share)),
    html("p",
      `${bytes(memory.tested)}${extent}, ${plural(memory.tests, "test")}, ${plural(memory.iterations ?? 0, "iteration")}. `,
      html(memory.bitErrors ? "span.bad" : "span", errorsInWords(memory))),
    memory.errors.length > 0 && html("div.scrolls", html("table.errors",
      row("th", ["First errors: test", "Offset", "Expected", "Read"]), memory.errors.map((error) => row("td", error)))));
}

function subjectCard(subject, open) {
  const glance = subject.rates.filter((rate) => rate.atAGlance);
  const testedBy = ["Tested by", subject.tested.join(", ") || "no probe"];
  // A pair or a link with the status "skip" did run, or tried to, so the word "skipped" would mislead.
  const word = ["pair", "link"].includes(subject.kind) && subject.status === "skip" ? "set aside" : null;
  const checks = new Set(subject.findings.filter(({ status }) => status !== "skip").map(({ check }) => check));
  const findings = findingsOfSubject(subject);
  const card = html(subject.isSought ? "details.gpu.card.sought" : "details.gpu.card", { open },
    html("summary",
      badge(subject.status, word), html("b", subjectTitle(subject)), addressOf(subject) && html("code", subject.label),
      html("span", subject.name), subject.serial && html("span.quiet", `S/N ${subject.serial}`),
      subject.instances && html("span", plural(subject.instances.length, "MIG instance")),
      checks.size > 0 && html("code.checks", [...checks].join(", ")),
      html("span.glance", glance.map((rate) => `${figure(rate.value)} ${rate.unit}`).join(" · "))),
    html("div.panels",
      findings.length > 0 && panel("div.wide", "Findings", findings),
      subject.instances && instancesPanel(subject.instances),
      subject.rates.length > 0 && panel("div.wide", "Measured against limits", subject.rates.map((rate) => rateRow(rate, subject))),
      pastPanel(subject),
      subject.paths.map(pathPanel),
      subject.memoryPanels.map(memoryPanel),
      chartsPanel(subject.charts),
      panel("div", "Identity", definitions(identity(subject))),
      panel("div", "Readings", definitions([testedBy, ...subject.readings]))));
  // The click comes before the card opens or closes.
  card.firstChild.addEventListener("click", () => {
    if (!card.open) rememberPart(subjectKey(subject));
    else if (subject === soughtSubject([subject], readAddress().at)) rememberPart(null);
  });
  return card;
}
