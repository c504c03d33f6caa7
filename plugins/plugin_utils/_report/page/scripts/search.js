// What a search looks through, beside the node's row.

function searchableText(place) {
  const identities = identitiesAt(place).flatMap(({ label, uuid, serial }) => [label, uuid, serial]);
  const ofPorts = portsAt(place).flatMap(({ label, name, readings }) => [label, name, ...readings.map(([, text]) => text)]);
  const said = findingsAt(place).flatMap((finding) => [finding.label, finding.message]);
  return [...identities, ...ofPorts, ...said].join(" ");
}
