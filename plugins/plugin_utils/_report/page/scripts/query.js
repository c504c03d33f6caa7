// Turns the text in the search box into regular expressions, which search.js tries on each node's lines of text.

// This prefix marks a line that holds an identifier, such as a serial number, a version or a rack.
const IDENTIFIER = "\t";
const NAME_OF_AN_IDENTIFIER = /^(rack|driver|vbios|part number|(chassis |board )?serial( number)?|s\/n|uuid|port):? /;
const WORD = /\bs?xid[ :=-]*\d+\b|\S+/g;
const XID = /^(s?xid)\D*(\d+)$/;
// nvidia-smi writes 00000000:3B:00.0, lspci 3b:00.0, and the kernel 0000:3b:00.0 or (PCI:0000:3b:00).
const PCI_ADDRESS = /^\(?(?:pci:)?(?:0{0,4}([0-9a-f]{4,5}):)?([0-9a-f]{2}:[0-9a-f]{2})(\.[0-7])?[):]*$/;

const literally = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
const pattern = (source) => new RegExp(source, "im");

// If the text is exactly an identifier of some node, only exact matches count. So rack r1 does not find r10, and a
// driver version does not find the nodes whose findings say that they lack that version.
function asIdentifier(text, anyNodeHas) {
  if (!anyNodeHas(pattern(`${IDENTIFIER}${literally(text)}$`))) return null;
  return pattern(`^${IDENTIFIER}?${literally(text)}$`);
}

function wordPattern(word, anyNodeHas) {
  const [, xid, code] = word.match(XID) ?? [];
  if (xid) return pattern(`\\b${xid} ${Number(code)}\\b`);
  const [, domain = "", device, func = ""] = word.match(PCI_ADDRESS) ?? [];
  if (domain || func) return pattern(`${domain && `\\b${domain}`}:${device}${literally(func)}`);
  return asIdentifier(word, anyNodeHas) ?? pattern(literally(word));
}

// Returns the patterns of a query. A node must match every pattern.
function patternsOf(query, anyNodeHas) {
  const text = query.toLowerCase().trim().replace(/\s+/g, " ");
  if (!text) return [];
  const phrases = new Set(text.includes(" ") ? [text, text.replace(NAME_OF_AN_IDENTIFIER, "")] : []);
  const whole = [...phrases].map((phrase) => asIdentifier(phrase, anyNodeHas)).find(Boolean);
  return whole ? [whole] : text.match(WORD).map((word) => wordPattern(word, anyNodeHas));
}
