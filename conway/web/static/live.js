// Keeps a page current by fetching it again and patching what differs. Every page also works without this.
const POLL_MS = 2000;
const SETTLE_MS = 800;

const hasDraft = (node) => [...(node.querySelectorAll?.("[name=text]") ?? [])].some((field) => field.value);
const isSame = (old, fresh) => old.nodeName === fresh.nodeName && old.id === fresh.id;

function patch(old, fresh) {
  if (old.isEqualNode(fresh) || old.dataset?.keep !== undefined) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    else if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
  }
  const unused = [...old.childNodes];
  const wanted = [...fresh.childNodes].map((child) => {
    const at = unused.findIndex((candidate) => isSame(candidate, child));
    if (at < 0) return child;
    const [kept] = unused.splice(at, 1);
    patch(kept, child);
    return kept;
  });
  for (const node of unused) if (!hasDraft(node) && node.dataset?.keep === undefined) node.remove();
  let next = null;
  for (const node of wanted.reverse()) {
    // Moving a node would take the focus from it, so only one that is out of order moves.
    const inOrder = node.parentNode === old && (!next || node.compareDocumentPosition(next) & Node.DOCUMENT_POSITION_FOLLOWING);
    if (!inOrder) old.insertBefore(node, next);
    next = node;
  }
}

const places = () => new Map([...document.querySelectorAll(".ask")].map((ask) => [ask, ask.offsetTop]));

// A request that has just appeared or moved must not catch a click that was aimed at something else.
function settle(before) {
  for (const [ask, top] of places()) {
    if (before.get(ask) === top) continue;
    const buttons = ask.querySelectorAll("button:not(:focus)");
    for (const button of buttons) button.disabled = true;
    setTimeout(() => buttons.forEach((button) => (button.disabled = false)), SETTLE_MS);
  }
}

async function refresh() {
  const response = await fetch(location.href, { headers: { "X-Live": "1" }, signal: AbortSignal.timeout(10000) });
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const before = places();
  document.title = page.title;
  patch(document.body, page.body);
  settle(before);
}

async function poll() {
  if (!document.hidden) {
    const offline = await refresh().then(() => false, () => true);
    document.getElementById("offline").hidden = !offline;
  }
  setTimeout(poll, POLL_MS);
}

if (document.body.dataset.live !== undefined) setTimeout(poll, POLL_MS);

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.matches("textarea")) {
    event.target.form.requestSubmit();
  } else if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    const field = document.querySelector("[data-slash]");
    if (field) event.preventDefault();
    field?.focus();
  }
});
