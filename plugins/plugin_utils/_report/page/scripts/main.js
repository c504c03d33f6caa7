// Starts the page: shows the view that the URL names, and sets up the filter links.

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
  byId("node").style.setProperty("--node-head", `${byId("node").firstChild.offsetHeight}px`);
  history.scrollRestoration = "manual"; // A reload opens other cards than the reader had, so the old position is wrong.
  scrollTo(0, 0);
  byId("node").querySelector(".sought")?.scrollIntoView();
}

function showFleet(view, { isNew, wasNode }) {
  const section = view ? byId(view) : null;
  const isLost = Boolean(view) && !section;
  byId("node").replaceChildren();
  document.title = fleetTitle;
  history.scrollRestoration = "auto";
  [byId("not-found").hidden, byId("not-found").textContent] = [!isLost, isLost ? whyNotFound(view) : ""];
  if (isLost) scrollTo(0, 0);
  else if (section && isNew) section.scrollIntoView();
  else if (wasNode && known(fleetScroll)) scrollTo(0, fleetScroll);
  else if (wasNode) (section ?? (table.isFiltered ? byId("nodes") : document.body)).scrollIntoView();
  if (view === "search") section.focus();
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
  markCutTables();
  // The way back from a node names no view. With a filter it gets one, so that a reload shows the filtered list.
  const hasSettings = Object.values(table.state).some(Boolean);
  if (location.hash || hasSettings) remember({ view: view || (hasSettings ? "nodes" : ""), at });
  else history.replaceState({ seen: true }, "");
}

// Without scripts, these links lead to the whole table. Here each link gets its filter added to its URL.
function setUpFilterLinks() {
  for (const link of document.querySelectorAll("a[data-status], a[data-cause]")) {
    link.href = addressOfState({ view: "nodes", status: link.dataset.status, cause: table.causeName(link.dataset.cause) });
  }
  // A link to the current URL fires no hashchange event, so route by hand.
  addEventListener("click", ({ target }) => target.closest("a[href^='#']")?.hash === location.hash && route({ isNew: true }));
}

for (const cause of document.querySelectorAll("li[data-cause]")) {
  cause.addEventListener("mouseenter", () => table.highlight(cause.dataset.cause));
  cause.addEventListener("mouseleave", () => table.highlight());
}
addEventListener("hashchange", () => route());
addEventListener("resize", markCutTables);
addEventListener("toggle", markCutTables, { capture: true });
setUpFilterLinks();
setUpTheme();
setUpPrinting(table);
route();
