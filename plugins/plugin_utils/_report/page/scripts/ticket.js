// The text to paste into a vendor's ticket.

function againstLimit({ measured, limit }) {
  const parts = [known(measured) && `measured ${exact(measured)}`, known(limit) && `limit ${exact(limit)}`];
  return parts.filter(Boolean).join(", ");
}

function ticketText(node) {
  const { run } = details();
  const field = ([label, text]) => `${`${label}:`.padEnd(14)} ${text}`;
  const findings = node.findings.filter((finding) => finding.status !== "skip");
  const about = (label) => findings.filter((finding) => finding.label === label).flatMap((finding) => [
    `- ${finding.status.toUpperCase()} ${finding.check}: ${finding.message}`,
    ...[againstLimit(finding), finding.waiver].filter(Boolean).map((line) => `  ${line}`),
  ]);
  const parts = node.subjects.filter((subject) => subject.kind !== "node");
  const labels = new Set(parts.map((part) => part.label));
  // Such as a GPU that is no longer in the node.
  const elsewhere = new Set(findings.map((finding) => finding.label).filter((label) => label && !labels.has(label)));
  // One fault can leave all links untested, so a link is listed only for a finding of its own.
  const unfit = (part) => !["pass", "skip"].includes(part.status) && part.kind !== "link";
  const affected = parts.filter((part) => unfit(part) || (part.label && about(part.label).length));
  const ends = (link) => linkEnds(link).map((address, place) => {
    const gpu = parts.find((part) => part.label === address);
    return [place ? "To" : "From", [gpu && subjectTitle(gpu), address, gpu?.serial && `S/N ${gpu.serial}`].filter(Boolean).join(", ")];
  });
  const blocks = [
    run.notices,
    [["Host", node.name], ["Verdict", STATUS_WORDS[node.status]], ["Run", `${run.id}, ${run.startedAt} (fleetcheck.gpu)`],
      ...node.about].map(field),
    about(null),
    ...[...elsewhere].map((label) => [`About ${label}:`, ...about(label)]),
    ...affected.map((part) => [
      `${subjectTitle(part)}: ${STATUS_WORDS[part.status]}`,
      ...identity(part).map(field),
      ...(part.kind === "link" ? ends(part) : []).map(field),
      ...part.readings.filter(([label]) => part.kind === "port" || /^(ECC|Remapped)/.test(label)).map(field),
      ...(part.label ? about(part.label) : []),
    ]),
    node.probes.map((probe) => field([probe.name, `${STATUS_WORDS[probe.status]} (${probe.note})`])),
  ];
  return blocks.filter((lines) => lines.length).map((lines) => lines.join("\n")).join("\n\n");
}

function ticketSection(node) {
  const text = html("pre.card", { id: "ticket" }, ticketText(node));
  const button = html("button", { type: "button" }, "Copy");
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(text.textContent);
      button.textContent = "Copied";
    } catch {
      // A page served over plain HTTP has no clipboard.
      button.textContent = "Selected: press Ctrl+C";
    }
  });
  return html("section.ticket", html("h2", "For a vendor ticket", button), text);
}
