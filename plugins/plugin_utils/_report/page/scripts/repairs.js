// Shows a node's repairs, each with its steps. repairs.py has put them into words.

function stepsTable(steps) {
  const headings = ["Began (UTC)", "Step", "Took", "Outcome", "Detail"];
  const row = ([began, step, took, outcome, detail]) => html("tr",
    [began, step, took, outcome].map((text) => html("td", text)), html("td.prose", detail));
  return html("div.scrolls", html("table.stacks",
    html("thead", html("tr", headings.map((text) => html("th", text)))), html("tbody", steps.map(row))));
}

function repairItem(repair) {
  return html("li.cause.repair",
    html("h3", badge(...repair.badge), repair.summary),
    definitions(repair.facts),
    repair.steps.length > 0 && stepsTable(repair.steps));
}

function repairsSection({ repairs }) {
  return repairs && html("section", html("h2", "Repairs"), html("ol.card.causes", repairs.map(repairItem)));
}
