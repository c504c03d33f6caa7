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

function unpackPath(place) {
  const path = named("probe hidden replays hops", shared(place));
  const fields = "upstream downstream gen width capableGen capableWidth errors status";
  return { ...path, hops: path.hops.map((hop) => named(fields, hop)) };
}

const unpackRates = (scales, values) => scales.map((scale, place) => (
  { ...named("probe label unit better atAGlance warn fail nominal median status", shared(scale)), value: values[place] }
));

// `values` are the earlier ones, the oldest first, and then the present one. A figure that has not changed has none.
function unpackPast(packed) {
  if (!packed) return [];
  const [forms, ...numbers] = packed;
  return shared(forms).map(shared).map(([label, unit, steps, length]) => {
    const [now, ...differences] = numbers.splice(0, length);
    return { label, unit, values: length ? [...differences, 0].map((difference) => (now + difference) / steps) : [] };
  });
}

// A node's links, or its ports, in the form of any other subject.
function unpackParts([ids, ...parts]) {
  const [kind, ...ownIds] = shared(ids);
  return parts.map(([common, ...values], place) => {
    const { scales, facts, ...rest } = named("name status tested scales facts", shared(common));
    return {
      kind, id: ownIds[place], label: `${kind} ${ownIds[place]}`, ...rest,
      rates: unpackRates(scales, values),
      past: unpackPast(values[scales.length]),
      readings: asText(facts.map(shared)),
      about: [], paths: [], courses: [], memories: [],
    };
  });
}

function unpackSubject([index, label, uuid, serial, common, about, scales, values, ...rest]) {
  const [readings, paths, courses, memories, past] = rest;
  const memoryFields = "probe covered tested total bitErrors wordErrors iterations tests failedTests badBits errors";
  return {
    index, label, uuid, serial,
    ...named("kind name status isCpu tested", shared(common)),
    about: pairs(about),
    readings: readings.flatMap(pairs),
    rates: unpackRates(shared(scales), values),
    past: unpackPast(past),
    paths: paths.map(unpackPath),
    courses: courses.map(([what, seconds, power, temperature]) => (
      { ...named("probe powerLimit", shared(what)), seconds, power, temperature }
    )),
    memories: memories.map((place) => named(memoryFields, shared(place))),
  };
}

function nodeAt(place) {
  const node = details().nodes[place];
  return {
    ...node,
    about: pairs(node.about),
    findings: node.findings.map(unpackFinding),
    ticket: node.ticket.map((line) => shared(line)[0]).join("\n"),
    probes: node.probes.map(([what, seconds]) => ({ ...named("name status note", shared(what)), seconds })),
    subjects: [...node.subjects.map(unpackSubject), ...node.parts.flatMap(unpackParts)],
  };
}

// What follows is for the search. It goes through every node, so rates and panels stay packed.

const nodeFactsAt = (place) => pairs(details().nodes[place].about);
const findingsAt = (place) => details().nodes[place].findings.map(unpackFinding);

// Of every subject but links and ports.
const identitiesAt = (place) => details().nodes[place].subjects.map(([index, label, uuid, serial, common, about]) => {
  const [kind, name, , isCpu] = shared(common);
  return { kind, isCpu, index, label, name, uuid, serial, about: pairs(about) };
});

function portsAt(place) {
  const [ids, ...ports] = details().nodes[place].parts.find(([ids]) => shared(ids)[0] === "port") ?? [];
  return ports.map(([common], number) => {
    const [name, , , , facts] = shared(common);
    const id = shared(ids)[number + 1];
    return { kind: "port", id, label: `port ${id}`, name, readings: asText(facts.map(shared)) };
  });
}
