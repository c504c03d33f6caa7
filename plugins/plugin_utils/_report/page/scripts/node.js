// Draws the view of one node.

function probeCard(probe) {
  const took = probe.status !== "skip" && known(probe.seconds) && ` · took ${duration(probe.seconds)}`;
  return html("div.probe.card", html("h3", probe.name, badge(probe.status)), probe.note, took);
}

// Makes a section for each kind of subject. A card starts open if the URL names it or it needs attention.
// If no card does, and the URL names no part at all, the first card starts open.
function subjectSections(node, at, sought) {
  const subjects = node.subjects.map((subject) => (
    { ...subject, findings: findingsBeside(subject, node.findings), isSought: subject === sought }
  ));
  const needsALook = (subject) => subject.isSought || subject.status !== "pass" || subject.rates.some(isFlagged)
    || subject.findings.some((each) => each.waived);
  const isOpen = (subject) => needsALook(subject) || (!at && subject === subjects[0] && !subjects.some(needsALook));
  const ofKind = (kind) => subjects.filter((subject) => subject.kind === kind);
  return ["gpu", "link", "port", "group", "pair", "domain", "node"].map(ofKind).filter((alike) => alike.length).map((alike) => {
    const [{ kind }] = alike;
    const title = kind === "node" ? "The node itself" : plural(alike.length, noun(kind));
    const inBulk = { link: () => linksCard(alike, ofKind("gpu")), port: () => portsTable(alike) }[kind];
    return html("section",
      html("h2", alike.every((subject) => subject.isCpu) ? "Device" : title),
      inBulk ? inBulk() : alike.map((subject) => subjectCard(subject, isOpen(subject))));
  });
}

// `before` and `after` are the indexes of the node's neighbours in the table. `at` names a subject to open.
function nodeView(place, [before, after], at) {
  const node = nodeAt(place);
  const sought = soughtSubject(node.subjects, at);
  // A finding may be about something that has no card, such as a GPU that is gone.
  const soughtFinding = at && !sought && node.findings.find(({ label }) => label === at);
  const step = (to, word) => known(to) && html("a.button", { href: `#${details().nodes[to].anchor}` }, word);
  return [
    html("div.node-head",
      html("a.button", { href: "#" }, "← Fleet"), html("h1", { tabindex: -1 }, node.name),
      badge(node.missedLoad && ["pass", "warn"].includes(node.status) ? `${node.status}.not-loaded` : node.status, STATUS_WORDS[node.status]),
      html("nav.node-nav", step(before, "Previous"), step(after, "Next"))),
    at && !sought && !soughtFinding && html("p.notice", { role: "alert" }, `This link leads to "${at}", but this report has no such part of ${node.name}.`),
    node.missedLoad && html("p.missed-load", `${capitalized(node.missedLoad)}.`),
    node.diagnosis && html("p.notice", html("a", { href: "#job" }, "Diagnosis"), `: ${node.diagnosis}`),
    html("p.meta", node.about.map(([label, text]) => html("span", `${label} `, html("b", text)))),
    html("div.probes", node.probes.map(probeCard)),
    findingsSection("Findings", node.findings.filter((finding) => finding.status !== "skip"), soughtFinding),
    repairsSection(node),
    findingsSection("Skipped", node.findings.filter((finding) => finding.status === "skip"), soughtFinding),
    ...subjectSections(node, at, sought),
    ticketSection(node),
  ].filter(Boolean);
}
