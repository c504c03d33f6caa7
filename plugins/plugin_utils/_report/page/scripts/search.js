// Lists the lines of text that a search reads for each node, and describes what the search found.

// A word such as "DOWN" or a small number is no identifier. As one, it would hide the findings that contain it.
const isIdentifier = (what, text) => what === "Rack" || (text.length > 3 && /\d/.test(text)) || /\d\.\d/.test(text);

// The devices on a GPU's way to the CPU. A hop leads down from a root port or a switch, to a switch or the GPU.
function pathFacts({ hops }) {
  const addresses = hops.flatMap((hop) => [hop.upstream, hop.downstream]).slice(0, -1);
  return addresses.map((address, index) => [index ? "PCIe switch" : "Root port", address]);
}

function searchedFacts(subject) {
  const { kind, id, name, guid, readings, paths, instances = [] } = subject;
  if (kind === "gpu") {
    const ofInstances = instances.map(({ uuid }) => ["MIG instance", uuid]);
    return [...identity(subject), ["GPU", subjectTitle(subject)], ...ofInstances, ...paths.flatMap(pathFacts)];
  }
  if (kind === "port") return [["Port", id], ["Port", id.split("/")[0]], ["Card", name], ["GUID", guid], ...readings];
  return readings.filter(([what, text]) => isIdentifier(what, text));
}

// Calls visit(line, what, subject) for each searchable line of a node. `what` is the line's label, such as "Serial".
// A line that the node's row already shows has no label.
function eachLine(row, visit) {
  const facts = (pairs, subject) => {
    for (const [what, text] of pairs) if (text) visit(isIdentifier(what, text) ? IDENTIFIER + text : text, what, subject);
  };
  visit(row.link.textContent);
  visit(STATUS_WORDS[row.statuses[0]]);
  facts(nodeFactsAt(row.place));
  const subjects = searchedSubjectsAt(row.place);
  for (const subject of subjects) facts(searchedFacts(subject), subject);
  for (const { check, waived, label, message } of findingsAt(row.place)) {
    const subject = subjects.find((each) => label && each.label === label) ?? (label && { kind: "part", label });
    visit(message, check, subject);
    visit([check, waived && "(waived)", label].filter(Boolean).join(" "), "Finding", subject);
  }
}

function textOf(row) {
  if (!row.text) {
    const lines = [];
    eachLine(row, (line) => lines.push(line));
    row.text = lines.join("\n");
  }
  return row.text;
}

// Returns the first line that matches, and every subject that has the same line.
function hitOf(row, wanted) {
  const matches = [];
  eachLine(row, (line, what, subject) => wanted.test(line) && matches.push({ text: line.trim(), what, subject }));
  const [{ text, what }] = matches;
  const subjects = matches.filter((match) => match.what === what && match.text === text).map((match) => match.subject);
  return { text, what, subjects: [...new Set(subjects.filter((subject) => subject && subject.kind !== "node"))] };
}

function hitInWords({ text, what, subjects }) {
  const where = subjects.length > 2 ? plural(subjects.length, noun(subjects[0].kind)) : subjects.map(subjectTitle).join(", ");
  return ["Port", "GPU"].includes(what) ? where : [where, `${what}: ${text}`].filter(Boolean).join(" · ");
}

// Returns the notes for the node's row, and the subject that the row's link opens (from the hit with fewest subjects).
function hitsOf(row, patterns) {
  const hits = patterns.map((wanted) => hitOf(row, wanted)).filter((hit) => hit.what);
  const [narrowest] = hits.filter((hit) => hit.subjects.length).sort((a, b) => a.subjects.length - b.subjects.length);
  return { notes: [...new Set(hits.map(hitInWords))], at: narrowest && subjectKey(narrowest.subjects[0]) };
}
