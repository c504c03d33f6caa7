// Starts the page: shows the view that the URL names, and sets up the filter links, the theme and printing.

const table = new NodeTable(() => remember({ view: "nodes" }));
const fleetTitle = document.title;
let fleetScroll;

// `seen` marks this history entry, so that `route` can tell Back or a reload from a newly followed link.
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
  // A link without table settings keeps the table's present filters.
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

// Without scripts, these links lead to the whole table. Here each link gets its filter added to its URL.
function setUpFilterLinks() {
  for (const link of document.querySelectorAll("a[data-status], a[data-cause]")) {
    link.href = addressOfState({ view: "nodes", status: link.dataset.status, cause: table.causeName(link.dataset.cause) });
    // A link to the current URL fires no hashchange event, so route by hand.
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

// A printed report names every unfit node and lists every row of the table.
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
