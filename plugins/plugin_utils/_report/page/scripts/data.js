// Unpacks what details.py packed. Nothing is parsed until a search or a node's detail needs it.

let parsedDetails;
const details = () => (parsedDetails ??= JSON.parse(byId("details").textContent));
const named = (names, values) => Object.fromEntries(names.split(" ").map((name, place) => [name, values[place]]));
const shared = (place) => details().shared[place];
const asText = (facts) => facts.filter(([, text]) => known(text)).map(([label, text]) => [label, String(text)]);
const pairs = (place) => asText(shared(place));

// `label` names the subject: a GPU's address, "port mlx5_3/1", or null for the node.
function unpackFinding([kind, message, label, measured, limit]) {
  const common = named("check status waived action waiver", shared(kind));
  return { kind, ...common, message: shared(message)[0], label, measured, limit };
}

// Each kind of panel, by the subject's list that it goes into.
const PANELS = {
  readings: (_probe, fact) => asText([fact]),
  paths: (probe, [hidden, replays, hops]) => {
    const fields = "upstream downstream gen width capableGen capableWidth errors status";
    return [{ probe, hidden, replays, hops: hops.map((hop) => named(fields, hop)) }];
  },
  memories: (probe, panel) => (
    [{ probe, ...named("covered tested total bitErrors wordErrors iterations tests failedTests badBits errors", panel) }]
  ),
};

// Where a column's items are all the same, only one is stored.
const itemOf = (column, place) => column[column.length > 1 ? place : 0];

function unpackRate(probe, [about, allLimits, values, marks], place) {
  const [label, unit, better, atAGlance, ...medians] = shared(about);
  const limits = named("warn fail nominal", itemOf(shared(allLimits), place));
  const status = marks?.[place] ?? (known(limits.warn) || known(limits.fail) ? "pass" : null);
  return { probe, label, unit, better, atAGlance, ...limits, median: itemOf(medians, place), status, value: values[place] };
}

function addPanels(subjects, [entries, panels]) {
  const [probe, ...rows] = shared(entries);
  shared(panels).forEach((own, place) => {
    for (const [list, ...panel] of shared(own).map(shared)) subjects[rows[place]][list].push(...PANELS[list](probe, panel));
  });
}

function addFigures(subjects, [entries, , courses, ...rates]) {
  const [probe, ...rows] = shared(entries);
  for (const [row, ...course] of courses) {
    subjects[row].courses.push({ probe, ...named("powerLimit seconds power temperature", course) });
  }
  rows.forEach((row, place) => {
    subjects[row].rates.push(...rates.map((rate) => unpackRate(probe, rate, place)).filter((rate) => known(rate.value)));
  });
}

// `values` are the earlier ones, the oldest first, and then the present one. A figure that has not changed has none.
function unpackPast(packed) {
  if (!packed) return [];
  const [forms, ...numbers] = packed;
  return shared(forms).map(shared).map(([label, unit, steps, length]) => {
    const [now, ...differences] = numbers.splice(0, length);
    return { label, unit, values: length ? [...differences, 0].map((difference) => (now + difference) / steps) : [] };
  });
}

const kindOf = ([ids]) => shared(ids)[0];
const sheetsOf = (table) => table.slice(5);

// A node's subjects of one kind, with nothing yet of what was measured.
function bareSubjects([ids, statuses, common, identities]) {
  const [kind, ...ownIds] = shared(ids);
  const [names, tested, indexes, abouts, cpuRows] = shared(common);
  return ownIds.map((id, row) => ({
    kind, id, label: id === null || kind === "gpu" ? id : `${kind} ${id}`,
    name: names[row], status: shared(statuses)[row], tested: tested[row],
    index: indexes[row], isCpu: cpuRows.includes(row), ...named("uuid serial", identities[row] ?? []),
    about: kind === "gpu" ? pairs(abouts[row]) : [],
    readings: [], paths: [], memories: [], courses: [], rates: [],
  }));
}

function subjectsWithPanels(table) {
  const subjects = bareSubjects(table);
  for (const sheet of sheetsOf(table)) addPanels(subjects, sheet);
  return subjects;
}

function wholeSubjects(table) {
  const [subjects, pasts] = [subjectsWithPanels(table), table[4]];
  for (const sheet of sheetsOf(table)) addFigures(subjects, sheet);
  return subjects.map((subject, row) => ({ ...subject, past: unpackPast(pasts[row]) }));
}

function nodeAt(place) {
  const node = details().nodes[place];
  return {
    ...node,
    about: pairs(node.about),
    findings: node.findings.map(unpackFinding),
    ticket: node.ticket.map((line) => shared(line)[0]).join("\n"),
    probes: node.probes.map(([what, seconds]) => ({ ...named("name status note", shared(what)), seconds })),
    subjects: node.tables.flatMap(wholeSubjects),
  };
}

// What follows is for the search. It goes through every node, so rates and panels stay packed.

const nodeFactsAt = (place) => pairs(details().nodes[place].about);
const findingsAt = (place) => details().nodes[place].findings.map(unpackFinding);

const tablesAt = (place, ...kinds) => details().nodes[place].tables.filter((table) => kinds.includes(kindOf(table)));
const identitiesAt = (place) => tablesAt(place, "gpu", "pair", "group", "node").flatMap(bareSubjects);
const portsAt = (place) => tablesAt(place, "port").flatMap(subjectsWithPanels);
