// Keeps a view up to date. It changes the page in place, so that the focus, open menus and the scroll position stay.
const main = document.querySelector("main");
const status = document.getElementById("status");
const pause = document.getElementById("pause");
const zone = document.getElementById("zone");
const EVERY = 3000; // ms, or longer if the view is slow to make
let paused = false;
let freshAt = new Date();

function say(text, tone = "quiet") {
  if (status.textContent !== text) status.textContent = text; // a screen reader speaks each change
  status.className = tone;
}

const clockOf = (time) => time.toLocaleTimeString("en-GB", { timeZone: knownZone(zone.dataset.zone) ?? "UTC" });
const sayStale = (why) => say(`${why}; as of ${clockOf(freshAt)}`, "bad");
const sayLive = () => (document.getElementById("unwritten") ? say("New calls are missing", "bad") : say("Live", "good"));

function isInView(element) {
  const box = element.getBoundingClientRect();
  const top = Math.max(0, document.querySelector("header").getBoundingClientRect().bottom); // on a phone it scrolls away
  return box.height > 0 && box.bottom > top && box.top < innerHeight;
}

const rowsOf = (list) => [...list.querySelectorAll("[id]")].map((row) => row.id).join("\n");

const isEdited = (form) => [...form.querySelectorAll("input")].some((field) => field.value !== field.defaultValue || field.checked !== field.defaultChecked);

// Whether changing this element would pull something from under the reader.
function mustWait(old, fresh) {
  const focused = old.contains(document.activeElement) && document.activeElement;
  if (old.id === "filters") return focused || old.querySelector("[open]") || isEdited(old);
  if (old.matches("[data-holds]")) {
    return (focused || old.matches(":hover") || (scrollY > 0 && isInView(old))) && rowsOf(old) !== rowsOf(fresh);
  }
  return old.matches("section") && focused?.id && !fresh.querySelector(`#${CSS.escape(focused.id)}`);
}

// Makes `old` like `fresh`. Returns whether some figures had to wait.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return false;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.data = fresh.data;
    return false;
  }
  if (mustWait(old, fresh)) return old.id !== "filters";
  if (old.matches("details")) fresh.open = old.open; // as the reader left it
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const keyOf = (node) => `${node.nodeName} ${node.id ?? ""}`;
  const spare = new Map();
  for (const node of old.childNodes) spare.get(keyOf(node))?.push(node) ?? spare.set(keyOf(node), [node]);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  let waits = false;
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    // Moving an element would take its focus, so what lies before it is moved instead.
    while (kept?.contains(document.activeElement) && next !== kept) [next] = [next.nextSibling, next.remove()];
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
    if (kept) waits = update(kept, node) || waits;
  }
  return waits;
}

// What must not move on the screen: the focus, else what is under the pointer, else the first thing in view.
function anchors() {
  const parts = [...main.querySelectorAll(":is(section, article, li, .call)[id]")].filter(isInView);
  const focused = main.contains(document.activeElement) && isInView(document.activeElement) ? [document.activeElement] : [];
  const innermost = parts.filter((part) => !parts.some((other) => other !== part && part.contains(other)));
  return [...focused, ...innermost.filter((part) => part.matches(":hover")), ...(scrollY > 0 ? innermost : [])];
}

function show(fresh) {
  if (!getSelection().isCollapsed) return true;
  const tops = anchors().map((element) => [element, element.getBoundingClientRect().top]);
  const waits = update(main, fresh);
  const [anchor, top] = tops.find(([element]) => element.isConnected) ?? [];
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - top);
  return waits;
}

async function refresh() {
  const address = location.origin + location.pathname + location.search; // without any password in it
  const response = await fetch(address, { cache: "no-store", signal: AbortSignal.timeout(10000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (paused) return;
  if (response.status === 401) return sayStale("Reload to sign in");
  if (page.getElementById("problem")) return sayStale("History cannot be read");
  if (!page.getElementById("status")) return sayStale("The proxy is not answering");
  if (response.status >= 500) return sayStale("This view could not be made");
  if (response.redirected) return say("Found; reload to open it");
  freshAt = new Date();
  zone.dataset.zone = page.getElementById("zone").dataset.zone; // another tab may have changed it
  zone.querySelector("summary").textContent = zone.dataset.zone;
  if (!page.querySelector("[data-updates]")) status.removeAttribute("data-updates");
  if (show(page.querySelector("main"))) say("Holding your place");
  else if ("updates" in status.dataset) sayLive();
  else say("A past range");
}

let timer;
let isBusy = false;
async function keepFresh() {
  if (isBusy) return;
  clearTimeout(timer);
  const began = performance.now();
  if (!paused && !document.hidden) {
    isBusy = true;
    const overdue = setTimeout(() => paused || sayStale("Waiting for the proxy"), 4000);
    await refresh().catch(() => paused || sayStale("The proxy is not answering"));
    clearTimeout(overdue);
    isBusy = false;
  }
  timer = setTimeout(keepFresh, Math.min(Math.max(EVERY, 5 * (performance.now() - began)), 10000));
}

function resume() {
  if (!paused) say("Updating");
  keepFresh();
}

if ("updates" in status.dataset) {
  if ("problem" in status.dataset) sayStale("History cannot be read");
  else sayLive();
  pause.hidden = false;
  pause.addEventListener("click", () => {
    paused = !paused;
    pause.textContent = paused ? "Resume" : "Pause";
    if (paused) say("Paused");
    else resume();
  });
  document.addEventListener("visibilitychange", resume);
  timer = setTimeout(keepFresh, EVERY);
}

// The reader's zone is the one that they chose, or else the browser's. A cookie tells the proxy, so links need not.
const RENAMED = { "Asia/Calcutta": "Asia/Kolkata", "Asia/Katmandu": "Asia/Kathmandu", "Asia/Rangoon": "Asia/Yangon", "Asia/Saigon": "Asia/Ho_Chi_Minh", "Europe/Kiev": "Europe/Kyiv" };
const cookieOf = (name) => document.cookie.split("; ").find((each) => each.startsWith(`${name}=`))?.slice(name.length + 1);

function knownZone(name) {
  try {
    const known = new Intl.DateTimeFormat("en", { timeZone: name }).resolvedOptions().timeZone;
    return RENAMED[known] ?? known;
  } catch {
    return undefined;
  }
}

// Returns whether the cookie took. It does not if the browser refuses cookies.
function keepZone(name, isChosen) {
  const rest = "path=/; samesite=lax; max-age=";
  document.cookie = `firstword_zone=${name}; ${rest}31536000`;
  document.cookie = `firstword_zone_chosen=1; ${rest}${isChosen ? 31536000 : 0}`;
  return cookieOf("firstword_zone") === name;
}

function reloadWithoutZone() {
  const parts = [...new FormData(zone.querySelector("form"))].filter(([name]) => name !== "tz");
  history.replaceState(null, "", (parts.length ? `?${new URLSearchParams(parts)}` : location.pathname) + location.hash);
  location.reload();
}

const zoneField = zone.querySelector("[name=tz]");
const ownZone = document.getElementById("own-zone");
const browserZone = knownZone(undefined);
if (browserZone && !cookieOf("firstword_zone_chosen") && cookieOf("firstword_zone") !== browserZone) {
  const isNamed = new URLSearchParams(location.search).has("tz");
  if (keepZone(browserZone, false) && !isNamed && zone.dataset.zone !== browserZone) location.reload();
}
ownZone.hidden = false;
ownZone.addEventListener("click", () => {
  keepZone(browserZone, false);
  reloadWithoutZone();
});
zone.addEventListener("toggle", () => {
  const names = ["UTC", ...Intl.supportedValuesOf("timeZone").map((name) => RENAMED[name] ?? name)];
  document.getElementById("zones").replaceChildren(...names.map((name) => new Option(name)));
}, { once: true });
zoneField.addEventListener("input", () => {
  zoneField.setCustomValidity(knownZone(zoneField.value.trim()) ? "" : "Choose a zone from the list, such as Asia/Kolkata.");
});
zone.addEventListener("submit", (event) => {
  if (!keepZone(knownZone(zoneField.value.trim()), true)) return; // the form then puts it in the address
  event.preventDefault();
  reloadWithoutZone();
});

// The calendar beside a time fills in its text, which is what the form sends.
document.addEventListener("click", (event) => {
  if (!event.target.matches(".calendar")) return;
  try {
    event.target.showPicker();
  } catch {} // the browser then opens it in its own way
});
document.addEventListener("input", (event) => {
  if (event.target.matches(".calendar")) event.target.previousElementSibling.value = event.target.value.replace("T", " ");
});

// After Back, the boxes show what the address says, and not what was last ticked.
addEventListener("pageshow", () => {
  for (const form of document.forms) form.reset();
  openMenu()?.removeAttribute("open");
});

// A menu closes on Escape, or on a click elsewhere.
const openMenu = () => document.querySelector(".picker[open]");
document.addEventListener("click", (event) => openMenu()?.contains(event.target) || openMenu()?.removeAttribute("open"));
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  openMenu()?.querySelector("summary").focus();
  openMenu()?.removeAttribute("open");
});
