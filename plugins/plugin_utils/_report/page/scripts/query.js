// Turns the text in the search box into regular expressions, which search.js tries on each node's lines of text.

// This prefix marks a line that holds an identifier, such as a serial number, a version or a rack.
const IDENTIFIER = "\t";
const NAME_OF_AN_IDENTIFIER = /^(rack|driver|v?bios|nccl|cuda|kernel|firmware|part number|(chassis |board )?serial( number)?|s\/n|uuid|port)( version)?:? /;
// A line from nvidia-smi -q, ibstat or dmidecode, such as "Serial Number    : 1654123". The group is its value.
const PASTED_LINE = /^(?!s?xid\b)[a-z][a-z ./()_-]*[:=] (\S+)$/;
const WORD = /\bs?xid[ :=-]*\d+\b|\bgpu \d+(?!\S)|\S+/g;
const XID = /^(s?xid)\D*(\d+)$/;
// nvidia-smi writes 00000000:3B:00.0, lspci 3b:00.0, and the kernel 0000:3b:00.0 or (PCI:0000:3b:00).
const PCI_ADDRESS = /^\(?(?:pci:)?(?:0{0,4}([0-9a-f]{4,5}):)?([0-9a-f]{2}:[0-9a-f]{2})(\.[0-7])?[):]*$/;
const GPU_BEFORE_AN_ADDRESS = /\bgpu (?=[0-9a-f]+:)/;
// ibstat writes 0xb83fd203004a5e6c, and sysfs b83f:d203:004a:5e6c.
const GUID = /^(?:0x)?([0-9a-f]{4}):?([0-9a-f]{4}):?([0-9a-f]{4}):?([0-9a-f]{4})$/;
// One name of a host list, such as gpu[01-03,07], and the numbers in its brackets.
const HOST_LIST_ITEM = /(?:\[[^\]]*\]|[^,\s])+/g;
const RANGES = /\[(\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*)\]/;
const LONGEST_RANGE = 20000;

const literally = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
const pattern = (source) => new RegExp(source, "im");

// If the text is exactly an identifier of some node, only exact matches count. So rack r1 does not find r10, and a
// driver version does not find the nodes whose findings say that they lack that version.
function asIdentifier(text, anyNodeHas) {
  if (!anyNodeHas(pattern(`${IDENTIFIER}${literally(text)}$`))) return null;
  return pattern(`^${IDENTIFIER}?${literally(text)}$`);
}

function pciAddressPattern(text) {
  const [, domain = "", device, func = ""] = text.match(PCI_ADDRESS) ?? [];
  return domain || func ? pattern(`${domain && `\\b${domain}`}:${device}${literally(func)}`) : null;
}

// "08-10" gives 08, 09 and 10.
function numbersIn(range) {
  const [first, last = first] = range.split("-");
  const length = Math.min(last - first + 1, LONGEST_RANGE);
  return Array.from({ length }, (_, index) => String(Number(first) + index).padStart(first.length, "0"));
}

// A host list is written as schedulers do: gpu[13-17],login. Its names may leave out their domain.
function asHostList(text, anyNodeHas) {
  if (!RANGES.test(text) && !text.includes(",")) return null;
  const piece = (each, index) => (index % 2 ? `(?:${each.split(",").flatMap(numbersIn).join("|")})` : literally(each));
  const names = (text.match(HOST_LIST_ITEM) ?? []).map((item) => item.split(RANGES).map(piece).join(""));
  const wanted = pattern(`^${IDENTIFIER}?(?:${names.join("|")})(?:\\.[a-z]\\S*)?$`);
  return names.length && anyNodeHas(wanted) ? wanted : null;
}

function wordPattern(word, anyNodeHas) {
  const [, xid, code] = word.match(XID) ?? [];
  if (xid) return pattern(`\\b${xid} ${Number(code)}\\b`);
  if (word.startsWith("gpu ")) return asIdentifier(word, anyNodeHas) ?? pattern(word.replace(" ", " ?"));
  const [guid, ...groups] = word.match(GUID) ?? [];
  if (guid) return pattern(groups.join(":?"));
  return pciAddressPattern(word) ?? asHostList(word, anyNodeHas) ?? asIdentifier(word, anyNodeHas) ?? pattern(literally(word));
}

// Returns the patterns of a query. A node must match every pattern.
function patternsOf(query, anyNodeHas, isHostName) {
  const typed = query.toLowerCase().trim().replace(/\s+/g, " ");
  const text = (typed.match(PASTED_LINE)?.[1] ?? typed).replace(GPU_BEFORE_AN_ADDRESS, "");
  if (!text) return [];
  // No node has two names, so names that are separated by spaces are a list too.
  const list = text.split(" ").every(isHostName) ? text.replaceAll(" ", ",") : text;
  const hostList = !/[^,] /.test(list) && asHostList(list, anyNodeHas);
  if (hostList) return [hostList];
  const phrases = new Set(text.includes(" ") ? [text, text.replace(NAME_OF_AN_IDENTIFIER, "")] : []);
  const whole = [...phrases].map((phrase) => asIdentifier(phrase, anyNodeHas)).find(Boolean);
  return whole ? [whole] : text.match(WORD).map((word) => wordPattern(word, anyNodeHas));
}
