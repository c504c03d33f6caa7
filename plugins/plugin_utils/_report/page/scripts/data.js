// Unpacks the data that node_details.py packed. The data is parsed only when a search or a node's view first needs it.

let parsedDetails;
const details = () => (parsedDetails ??= JSON.parse(byId("details").textContent));
const withFieldNames = (names, values) => Object.fromEntries(names.split(" ").map((name, index) => [name, values[index]]));
const shared = (index) => details().shared[index];
const sharedText = (index) => (known(index) ? shared(index)[0] : null);
const asText = (facts) => facts.filter(([, text]) => known(text)).map(([label, text]) => [label, String(text)]);
const pairs = (index) => asText(shared(index));

// `label` names the subject: a GPU's address, "port mlx5_3/1", or null for the node.
function unpackFinding([kind, message, label, ...values]) {
  const common = withFieldNames("check status waived action waiver ladder valueLabels", shared(kind));
  return { kind, ...common, message: shared(message)[0], label, values };
}

// How to unpack each kind of panel. The key is the name of the subject's list that takes the panel.
const PANELS = {
  readings: (_probe, fact) => asText([fact]),
  paths: (probe, [hidden, replays, hops]) => {
    const fields = "upstream downstream gen width capableGen capableWidth errors status";
    return [{ probe, hidden, replays, hops: hops.map((hop) => withFieldNames(fields, hop)) }];
  },
  memoryPanels: (probe, panel) => (
    [{ probe, ...withFieldNames("covered tested total bitErrors wordErrors iterations tests failedTests badBits errors", panel) }]
  ),
};

// If all items of a column are the same, only one item is stored.
const itemOf = (column, index) => column[column.length > 1 ? index : 0];

function unpackRate(probe, [about, allLimits, values, marks], index) {
  const [label, unit, better, atAGlance, ...medians] = shared(about);
  const limits = withFieldNames("warn fail nominal", itemOf(shared(allLimits), index));
  const status = marks?.[index] ?? (known(limits.warn) || known(limits.fail) ? "pass" : null);
  return { probe, label, unit, better, atAGlance, ...limits, median: itemOf(medians, index), status, value: values[index] };
}

function addPanels(subjects, [entries, panels]) {
  const [probe, ...rows] = shared(entries);
  shared(panels).forEach((own, index) => {
    for (const [list, ...panel] of shared(own).map(shared)) subjects[rows[index]][list].push(...PANELS[list](probe, panel));
  });
}

function addFigures(subjects, [entries, , charts, ...rates]) {
  const [probe, ...rows] = shared(entries);
  for (const [row, ...chart] of charts) {
    subjects[row].charts.push({ probe, ...withFieldNames("powerLimit seconds power temperature", chart) });
  }
  rows.forEach((row, index) => {
    subjects[row].rates.push(...rates.map((rate) => unpackRate(probe, rate, index)).filter((rate) => known(rate.value)));
  });
}

// A trend's `values` run from the oldest to the present one. They are empty if the value has not changed.
function unpackTrends(packed) {
  if (!packed) return [];
  const [formats, ...numbers] = packed;
  return shared(formats).map(shared).map(([label, unit, steps, length]) => {
    const [now, ...differences] = numbers.splice(0, length);
    return { label, unit, values: length ? [...differences, 0].map((difference) => (now + difference) / steps) : [] };
  });
}

const kindOf = ([ids]) => shared(ids)[0];
const columnTablesOf = (table) => table.slice(5);

// Returns a node's subjects of one kind, without their measurements.
function bareSubjects([ids, statuses, common, identities]) {
  const [kind, ...ownIds] = shared(ids);
  const [names, tested, indexes, abouts, cpuRows] = shared(common);
  return ownIds.map((id, row) => ({
    kind, id, label: id === null || kind === "gpu" ? id : `${kind} ${id}`,
    name: names[row], status: shared(statuses)[row], tested: tested[row],
    index: indexes[row], isCpu: cpuRows.includes(row), ...withFieldNames(kind === "port" ? "guid" : "uuid serial", identities[row] ?? []),
    about: kind === "gpu" ? pairs(abouts[row]) : [],
    readings: [], paths: [], memoryPanels: [], charts: [], rates: [],
  }));
}

function subjectsWithPanels(table) {
  const subjects = bareSubjects(table);
  for (const columnTable of columnTablesOf(table)) addPanels(subjects, columnTable);
  return subjects;
}

function completeSubjects(table) {
  const [subjects, trends] = [subjectsWithPanels(table), table[4]];
  for (const columnTable of columnTablesOf(table)) addFigures(subjects, columnTable);
  return subjects.map((subject, row) => ({ ...subject, past: unpackTrends(trends[row]) }));
}

const withInstances = ({ instances }, subjects) => (
  instances ? subjects.map((subject) => ({ ...subject, instances: instances[subject.label] })) : subjects
);

function nodeAt(index) {
  const node = details().nodes[index];
  return {
    ...node,
    about: pairs(node.about),
    missedLoad: sharedText(node.missedLoad),
    diagnosis: sharedText(node.diagnosis),
    findings: node.findings.map(unpackFinding),
    ticket: node.ticket.map((line) => shared(line)[0]).join("\n"),
    probes: node.probes.map(([what, seconds]) => ({ ...withFieldNames("name status note", shared(what)), seconds })),
    subjects: withInstances(node, node.tables.flatMap(completeSubjects)),
  };
}

// The functions below serve the search. A search reads every node, so they unpack as little as they can.

const nodeFactsAt = (index) => pairs(details().nodes[index].about);
const findingsAt = (index) => details().nodes[index].findings.map(unpackFinding);

function searchedSubjectsAt(index) {
  const node = details().nodes[index];
  const tables = node.tables.filter((table) => kindOf(table) !== "link");
  return withInstances(node, tables.flatMap((table) => (kindOf(table) === "pair" ? bareSubjects(table) : subjectsWithPanels(table))));
}
