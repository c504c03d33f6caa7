// Keeps the page's state in its URL: #<view>&<name>=<value>&... A view is a section's id, or node=<name>.

// `at` is the subject to open in a node's view. The other settings are the table's filters and sort order.
const SETTING = /&(?=(?:at|q|status|cause|sort|all)=)/;
const NODE_VIEW = /^node(=|%3d)/i;

function readAddress() {
  const [view, ...settings] = location.hash.slice(1).split(SETTING);
  return { view, ...Object.fromEntries(new URLSearchParams(settings.join("&"))) };
}

// Puts the part that the reader has opened into the URL, without drawing the node again.
function rememberPart(at) {
  history.replaceState(history.state, "", addressOfState({ ...readAddress(), at }));
}

function addressOfState({ view, ...settings }) {
  const query = new URLSearchParams(Object.entries(settings).filter(([, value]) => value)).toString();
  return `#${view}${query && "&"}${query}`;
}

// Mail and chat programs re-encode links in different ways, so names are decoded to bytes before they are compared.
function bytesOfName(view) {
  return view.replace(NODE_VIEW, "").replace(/%([0-9a-f]{2})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16)));
}

function placeOfNode(view) {
  if (!NODE_VIEW.test(view)) return -1;
  const wanted = bytesOfName(view);
  return details().nodes.findIndex((node) => bytesOfName(node.anchor) === wanted);
}

function whyNotFound(view) {
  if (!NODE_VIEW.test(view)) return `This link leads to "${view}", which is not in this report.`;
  const name = new TextDecoder().decode(Uint8Array.from(bytesOfName(view), (byte) => byte.charCodeAt(0)));
  return `This report has no node named "${name}".`;
}
