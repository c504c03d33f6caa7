// Shows the MIG instances of a GPU. instances.py has put them into words.

function instancesPanel(instances) {
  const labels = [...new Set(instances.flatMap(({ figures }) => Object.keys(figures)))];
  const figureCell = (label, [text, status] = []) => html("td", { "data-label": label },
    ["fail", "warn"].includes(status) ? badge(`${status}.figure`, text) : text);
  const row = ({ id, uuid, profile, status, tested, figures }) => html("tr",
    html("td", badge(status, status === "skip" ? "not loaded" : null)),
    html("td", html("b", id.split("/").slice(1).join("/")), ` ${profile}`, html("small", uuid)),
    labels.map((label) => figureCell(label, figures[label])),
    html("td.prose", { "data-label": "Tested by" }, tested.join(", ")));
  return panel("div.wide.instances", "MIG instances",
    html("div.scrolls", html("table.stacks",
      html("thead", html("tr", ["Status", "Instance", ...labels, "Tested by"].map((label) => html("th", label)))),
      html("tbody", instances.map(row)))));
}
