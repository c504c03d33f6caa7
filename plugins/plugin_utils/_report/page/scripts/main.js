// Wires the page up: which view the address shows, the links that filter, the theme, and printing.

const table = new NodeTable(() => remember({ view: "nodes" }));
const fleetTitle = document.title;
let fleetScroll;

// The mark tells an entry that Back or a reload returns to from one that a link has just made.
function remember(state) {
  history.replaceState({ seen: true }, "", addressOfState({ ...state, ...table.state }));
}

function showNode(place, at) {
  byId("node").replaceChildren(...nodeView(place, table.neighbours(place), at));
  document.title = `${details().nodes[place].name} · ${fleetTitle}`;
  byId("node").querySelector("h1").focus();
  scrollTo(0, 0);
  byId("node").querySelector(".sought")?.scrollIntoView();
}

function showFleet(view, { isNew, wasNode }) {
  const section = view ? byId(view) : null;
  const isLost = Boolean(view) && !section;
  byId("node").replaceChildren();
  document.title = fleetTitle;
  [byId("not-found").hidden, byId("not-found").textContent] = [!isLost, isLost ? whyNotFound(view) : ""];
  if (isLost) scrollTo(0, 0);
  else if (section && isNew) section.scrollIntoView();
  else if (wasNode && known(fleetScroll)) scrollTo(0, fleetScroll);
  else if (wasNode) (section ?? (table.isFiltered ? byId("nodes") : document.body)).scrollIntoView();
}

function route({ isNew = !history.state?.seen } = {}) {
  const { view, at, ...settings } = readAddress();
  // A link that says nothing of the table leaves it as it is.
  if (!isNew || Object.keys(settings).length) table.state = settings;
  const place = placeOfNode(view);
  const [wasNode, isNode] = [byId("fleet").hidden, place >= 0];
  if (isNode && !wasNode && isNew) fleetScroll = scrollY;
  [byId("fleet").hidden, byId("node").hidden, byId("not-found").hidden] = [isNode, !isNode, true];
  if (isNode) showNode(place, at);
  else showFleet(view, { isNew, wasNode });
  if (location.hash) remember({ view, at });
  else history.replaceState({ seen: true }, "");
}

// Without this script these links lead to the whole table. With it, their address holds the filter.
function setUpFilterLinks() {
  for (const link of document.querySelectorAll("a[data-status], a[data-cause]")) {
    link.href = addressOfState({ view: "nodes", status: link.dataset.status, cause: table.causeName(link.dataset.cause) });
    // A link to the address that is already shown changes no hash.
    link.addEventListener("click", () => link.hash === location.hash && route({ isNew: true }));
  }
}

function setUpTheme() {
  const root = document.documentElement;
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : prefersDark.matches);
  const label = () => { byId("theme").textContent = isDark() ? "Light theme" : "Dark theme"; };
  byId("theme").addEventListener("click", () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    label();
  });
  prefersDark.addEventListener("change", label);
  label();
}

// Paper names every unfit node, and lists every row.
function setUpPrinting() {
  let opened = [];
  addEventListener("beforeprint", () => {
    opened = [...document.querySelectorAll("#to-do details:not([open])")];
    for (const each of opened) each.open = true;
    table.draw(table.rows.length);
  });
  addEventListener("afterprint", () => {
    for (const each of opened) each.open = false;
    table.draw();
  });
}

for (const cause of document.querySelectorAll("li[data-cause]")) {
  cause.addEventListener("mouseenter", () => table.highlight(cause.dataset.cause));
  cause.addEventListener("mouseleave", () => table.highlight());
}
addEventListener("hashchange", () => route());
setUpFilterLinks();
setUpTheme();
setUpPrinting();
route();
