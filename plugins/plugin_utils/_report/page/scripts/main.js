// Wires the page up: which view the address shows, the links that filter, the theme, and printing.

const table = new NodeTable();
const fleetTitle = document.title;
let fleetScroll = 0;

function route() {
  const fragment = location.hash.slice(1);
  const place = fragment.startsWith("node=") ? details().nodes.findIndex((node) => node.anchor === fragment) : -1;
  const [wasNode, isNode] = [byId("fleet").hidden, place >= 0];
  if (!wasNode) fleetScroll = scrollY;
  byId("node").replaceChildren(...(isNode ? nodeView(place, table.neighbours(place)) : []));
  [byId("fleet").hidden, byId("node").hidden] = [isNode, !isNode];
  document.title = isNode ? `${details().nodes[place].name} · ${fleetTitle}` : fleetTitle;
  if (isNode) {
    byId("node").querySelector("h1").focus();
    scrollTo(0, 0);
  } else if (wasNode) {
    scrollTo(0, fleetScroll);
  }
}

// A section cannot be scrolled to while a node hides it.
function leaveNodeFor(link) {
  if (!byId("fleet").hidden) return;
  history.pushState(null, "", link.hash);
  route();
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

function setUpPrinting() {
  let most;
  addEventListener("beforeprint", () => {
    most = table.most;
    table.limitTo(Infinity);
  });
  addEventListener("afterprint", () => table.limitTo(most));
}

for (const link of document.querySelectorAll(".bar nav a")) link.addEventListener("click", () => leaveNodeFor(link));
for (const link of document.querySelectorAll("a[data-status], a[data-cause]")) {
  link.addEventListener("click", () => table.filterBy(link.dataset));
}
for (const cause of document.querySelectorAll("li[data-cause]")) {
  cause.addEventListener("mouseenter", () => table.highlight(cause.dataset.cause));
  cause.addEventListener("mouseleave", () => table.highlight());
}
addEventListener("hashchange", route);
setUpTheme();
setUpPrinting();
route();
