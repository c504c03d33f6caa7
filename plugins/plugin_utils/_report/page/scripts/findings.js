// Shows a node's findings: the full list, and the findings that explain each subject's status.

const valuesInWords = ({ values, valueLabels }) => values.map((value, index) => `${valueLabels[index]} ${exact(value)}`).join(", ");
const shownStatus = ({ status, waived }) => (waived ? "waived" : status);

// Makes one list item of findings that differ only in their subject and message.
function findingItem(alike, sought) {
  const [{ check, status, waived, waiver, action, ladder }] = alike;
  const shown = shownStatus(alike[0]);
  const occurrence = (finding) => html("p.occurrence.measured",
    html("span", finding.label && [html("code.quiet", finding.label), " "], finding.message),
    html("span.extent", valuesInWords(finding)));
  return html(`li.cause.${shown}${alike.includes(sought) ? ".sought" : ""}`,
    html("h3", badge(shown), html("code", check)),
    alike.map(occurrence),
    waiver && html("p.waiver", waiver),
    !waived && status !== "skip" && html("p.action", action),
    ladder && html("p.ladder", ladder));
}

function findingsSection(title, findings, sought) {
  const kinds = new Map();
  for (const finding of findings) kinds.set(finding.kind, [...(kinds.get(finding.kind) ?? []), finding]);
  const items = [...kinds.values()].map((alike) => findingItem(alike, sought));
  return items.length > 0 && html("section", html("h2", title), html("ol.card.causes", items));
}

const isOfItsProbe = (finding, subject) => subject.tested.includes(finding.check.split(".")[0]);

// Tells whether a finding about something else may explain the subject's status.
// For a link, that includes a finding on either of its GPUs or on the link in the other direction.
function mayExplain(finding, subject) {
  if (!finding.label && ["fail", "error"].includes(finding.status)) return true;
  if (["pair", "group", "domain"].includes(subject.kind)) return isOfItsProbe(finding, subject);
  if (subject.kind !== "link") return false;
  if (!finding.label) return isOfItsProbe(finding, subject);
  return finding.label.replace(/^link /, "").split(">").every((address) => linkEnds(subject).includes(address));
}

// Returns the findings to show with a subject. A subject can be unfit without a finding of its own,
// as when the node's worker died or another part is blamed. The closest other findings are then added.
function findingsBeside(subject, findings) {
  const own = findings.filter((finding) => finding.label === subject.label && (finding.label || finding.status !== "skip"));
  const isMarked = subject.status !== "pass" || subject.rates.some(isFlagged);
  const explains = (finding) => finding.status !== "skip" && (finding.status === subject.status || subject.status === "pass");
  if (!isMarked || own.some(explains)) return own;
  const others = findings.filter((each) => !own.includes(each) && each.status !== "skip" && mayExplain(each, subject));
  const closest = [explains, (each) => isOfItsProbe(each, subject)].find((test) => others.some(test));
  return [...own, ...(closest ? others.filter(closest) : others)];
}

function findingBeside(finding, subject) {
  const elsewhere = finding.label !== subject.label && html("span.quiet", `On ${finding.label ?? "the node"}: `);
  return html("p.beside", badge(shownStatus(finding)), " ", html("code", finding.check), " ", elsewhere, finding.message);
}

// A value can be past its limit and give no finding, as when its test did not run to the end.
function unjudgedNote({ rates, findings }) {
  const judged = (rate) => findings.some(({ status }) => status === "fail" || status === rate.status);
  const unjudged = rates.filter((rate) => ["fail", "warn"].includes(rate.status) && !judged(rate));
  return unjudged.length > 0 && html("p.beside.quiet", `Past a limit, but not held against it: ${unjudged.map(rateName).join(", ")}.`);
}

function findingsOfSubject(subject) {
  const { status, findings } = subject;
  const hasGap = status === "error" && findings.every((finding) => finding.status === "skip");
  return [
    ...findings.map((finding) => findingBeside(finding, subject)),
    hasGap && html("p.beside", "A probe gave no result for it."),
    unjudgedNote(subject),
  ].filter(Boolean);
}
