// One node's detail.

// Findings that differ only in their subject and message.
function findingItem(alike) {
  const [{ check, status, waived, waiver, action }] = alike;
  const shown = waived ? "waived" : status;
  const instance = (finding) => html("p.instance.measured",
    html("span", finding.label && [html("code.quiet", finding.label), " "], finding.message),
    html("span.extent", againstLimit(finding)));
  return html(`li.cause.${shown}`,
    html("h3", badge(shown), html("code", check)),
    alike.map(instance),
    waiver && html("p.waiver", waiver),
    !waived && status !== "skip" && html("p.action", action));
}

function findingsSection(title, findings) {
  const kinds = new Map();
  for (const finding of findings) kinds.set(finding.kind, [...(kinds.get(finding.kind) ?? []), finding]);
  return kinds.size > 0 && html("section", html("h2", title), html("ol.card.causes", [...kinds.values()].map(findingItem)));
}

function probeCard(probe) {
  const took = probe.status !== "skip" && known(probe.seconds) && ` · took ${duration(probe.seconds)}`;
  return html("div.probe.card", html("h3", probe.name, badge(probe.status)), probe.note, took);
}

// A section for each kind of subject. The cards that need a look are open, or else the first.
function subjectSections({ subjects, findings }) {
  const suspect = (subject) => subject.status !== "pass" || findings.some((f) => f.waived && f.label === subject.label);
  const isOpen = (subject) => suspect(subject) || (subject === subjects[0] && !subjects.some(suspect));
  const ofKind = (kind) => subjects.filter((subject) => subject.kind === kind);
  return ["gpu", "link", "port", "group", "pair", "node"].map(ofKind).filter((alike) => alike.length).map((alike) => {
    const [{ kind }] = alike;
    const title = kind === "node" ? "The node itself" : plural(alike.length, noun(kind));
    const inBulk = { link: () => linksCard(alike, ofKind("gpu")), port: () => portsTable(alike) }[kind];
    return html("section",
      html("h2", alike.every((subject) => subject.isCpu) ? "Device" : title),
      inBulk ? inBulk() : alike.map((subject) => subjectCard(subject, isOpen(subject))));
  });
}

// `neighbours` are the places of the nodes before and after it in the table.
function nodeView(place, [before, after]) {
  const node = nodeAt(place);
  const step = (to, word) => known(to) && html("a.button", { href: `#${details().nodes[to].anchor}` }, word);
  return [
    html("nav.node-nav", html("a.button", { href: "#" }, "← Fleet"), step(before, "Previous"), step(after, "Next")),
    html("div.node-title", html("h1", { tabindex: -1 }, node.name), badge(node.status)),
    html("p.meta", node.about.map(([label, text]) => html("span", `${label} `, html("b", text)))),
    html("div.probes", node.probes.map(probeCard)),
    findingsSection("Findings", node.findings.filter((finding) => finding.status !== "skip")),
    findingsSection("Skipped", node.findings.filter((finding) => finding.status === "skip")),
    ...subjectSections(node),
    ticketSection(node),
  ].filter(Boolean);
}
