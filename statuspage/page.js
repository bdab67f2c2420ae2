// Keeps the page up to date in place, and says so when it is not.

const interval = 2000; // From one answer to the next request, in milliseconds.
const oldAfter = 8000;
const timeout = 15000; // Longer than the server waits for the cluster.

const main = document.getElementById("rangekit");
const taken = document.getElementById("taken");
const banner = document.getElementById("old");
const pause = document.getElementById("pause");

let title = document.title;
let updatedAt = Date.now(); // By the wall clock, which also runs while the computer sleeps.
let failure = ""; // Why the last request brought no data.
let paused = false;
let asking = false;
let askedAt = Date.now(); // When the last request ended.

// An element is the same as one of the last update if it has the same identity, and is at
// the same place among its siblings with that identity.
const identity = (element) => `${element.nodeName} ${element.id} ${element.getAttribute("href")}`;

// morph makes old look like fresh. It keeps every node that it can, since the focus, typed
// text, the selection and the browser's anchor for scrolling all belong to nodes.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  copyAttributes(old, fresh);
  const kept = keepChildren(old, fresh);
  let next = old.firstChild; // The first child that has yet to be used.
  const dropNext = () => {
    next = next.nextSibling;
    (next ? next.previousSibling : old.lastChild).remove();
  };
  for (const child of [...fresh.childNodes]) {
    const twin = kept.get(child);
    if (child instanceof Text && next instanceof Text) {
      if (next.data !== child.data) next.data = child.data;
      next = next.nextSibling;
    } else if (!twin) {
      old.insertBefore(child, next);
    } else {
      while (next instanceof Text) dropNext();
      if (twin === next) next = next.nextSibling;
      else old.insertBefore(twin, next);
      morph(twin, child);
    }
  }
  while (next) dropNext();
}

// keepChildren maps fresh's elements to their twins in old, and removes old's other elements.
function keepChildren(old, fresh) {
  const spare = Map.groupBy(old.children, identity);
  const kept = new Map([...fresh.children].map((child) => [child, spare.get(identity(child))?.shift()]));
  for (const element of [...spare.values()].flat()) element.remove();
  return kept;
}

// copyAttributes leaves "open" alone, which is the reader's choice.
function copyAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

// ask returns the page as the server has it now, or throws an error that says why not.
async function ask() {
  let response, html;
  try {
    response = await fetch(location.href, { signal: AbortSignal.timeout(timeout) });
    html = await response.text();
  } catch {
    throw new Error("The page's server does not answer.");
  }
  const page = new DOMParser().parseFromString(html, "text/html");
  if (!page.getElementById(main.id)) throw new Error(`The server sent something other than the page (HTTP ${response.status}).`);
  if (response.status >= 500) throw new Error(page.querySelector("h1").textContent);
  return page;
}

function show(page) {
  const focused = document.activeElement;
  morph(main, page.getElementById(main.id));
  morph(taken, page.getElementById(taken.id));
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // Its row has moved.
  title = page.title;
  updatedAt = Date.now();
}

async function update() {
  asking = true;
  try {
    const page = await ask();
    if (!paused) show(page);
    failure = "";
  } catch (error) {
    failure = error.message;
  }
  asking = false;
  askedAt = Date.now();
  showAge();
}

function inWords(milliseconds) {
  const seconds = Math.round(milliseconds / 1000);
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} minutes` : `${Math.round(seconds / 3600)} hours`;
}

// setText leaves equal text alone, which a screen reader would otherwise say again.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function showAge() {
  const age = Date.now() - updatedAt;
  const old = paused || failure !== "" || age > oldAfter;
  const why = paused ? "Updates are paused." : failure || "Waiting for the page's server to answer.";
  setText(document.getElementById("age"), inWords(age));
  setText(document.getElementById("cause"), why);
  banner.hidden = !old;
  main.classList.toggle("stale", old && !paused);
  document.title = old ? `Not up to date · ${title}` : title;
}

// A page that is out of view asks for nothing, and its title says that it is old.
function tick() {
  const due = Math.abs(Date.now() - askedAt) >= interval; // Also if the clock was set back.
  if (due && !asking && !paused && !document.hidden) update();
  showAge();
}

pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
  tick();
});
pause.hidden = false;
document.getElementById("reload").hidden = true;
document.addEventListener("visibilitychange", tick);
setInterval(tick, 250);
