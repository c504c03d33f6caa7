// One node's detail.

function findingItem(finding) {
  const status = finding.waived ? "waived" : finding.status;
  const counts = !finding.waived && finding.status !== "skip";
  return html(`li.cause.${status}`,
    html("h3", badge(status), html("code", finding.check), html("span.extent", againstLimit(finding))),
    html("p.instance", finding.gpu && [html("code.quiet", finding.gpu), " "], finding.message),
    finding.waiver && html("p.waiver", finding.waiver),
    counts && html("p.action", finding.action));
}

function findingsSection(title, findings) {
  return findings.length > 0 && html("section", html("h2", title), html("ol.card.causes", findings.map(findingItem)));
}

function probeCard(probe) {
  const took = probe.status !== "skip" && known(probe.seconds) && ` · took ${duration(probe.seconds)}`;
  return html("div.probe.card", html("h3", probe.name, badge(probe.status)), probe.note, took);
}

// `neighbours` are the places of the nodes before and after it in the table.
function nodeView(place, [before, after]) {
  const node = nodeAt(place);
  const step = (to, word) => known(to) && html("a.button", { href: `#${details().nodes[to].anchor}` }, word);
  const suspect = (gpu) => gpu.status !== "pass" || node.findings.some((f) => f.waived && f.gpu === gpu.address);
  const isOpen = (gpu, order) => suspect(gpu) || (order === 0 && !node.gpus.some(suspect));
  return [
    html("nav.node-nav", html("a.button", { href: "#" }, "← Fleet"), step(before, "Previous"), step(after, "Next")),
    html("div.node-title", html("h1", { tabindex: -1 }, node.name), badge(node.status)),
    html("p.meta", node.about.map(([label, text]) => html("span", `${label} `, html("b", text)))),
    html("div.probes", node.probes.map(probeCard)),
    findingsSection("Findings", node.findings.filter((finding) => finding.status !== "skip")),
    findingsSection("Skipped", node.findings.filter((finding) => finding.status === "skip")),
    node.gpus.length > 0 && html("section",
      html("h2", node.gpus.every((gpu) => gpu.isCpu) ? "Device" : plural(node.gpus.length, "GPU")),
      node.gpus.map((gpu, order) => gpuCard(gpu, isOpen(gpu, order)))),
    ticketSection(node),
  ].filter(Boolean);
}
