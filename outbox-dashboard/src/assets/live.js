// Keeps the page fresh by fetching it again. Everything else works without this script.
"use strict";

const EVERY_MS = 2000;
const DEADLINE_MS = 15000;
const main = document.getElementById("main");
const live = document.getElementById("live");
const stale = document.getElementById("stale");
let shown = main.innerHTML;
let freshAt = new Date();

const isLive = () => live.getAttribute("aria-pressed") === "true";
const controls = () => [...main.querySelectorAll("a, button, [tabindex]")];
const scrollers = () => [...main.querySelectorAll(".scroll")];
// What a control does, so that the focus never lands on another row's button.
const identity = (control) =>
  [control.ariaLabel, control.getAttribute("href"), control.form && new URLSearchParams(new FormData(control.form))].join();
// Several links of a page may lead to one place.
const likeThis = (one) => controls().filter((control) => identity(control) === identity(one));

function replaceContent(fresh) {
  const focused = controls().find((control) => control === document.activeElement);
  const rank = focused && likeThis(focused).indexOf(focused);
  const offsets = scrollers().map((scroller) => [scroller.scrollLeft, scroller.scrollTop]);
  shown = fresh.innerHTML;
  main.replaceChildren(...fresh.childNodes);
  scrollers().forEach((scroller, place) => scroller.scrollTo(...(offsets[place] ?? [0, 0])));
  if (focused) {
    const successors = likeThis(focused);
    (successors[rank] ?? successors[0] ?? main).focus({ preventScroll: true });
  }
}

async function refresh() {
  // Not `location.href`, which may hold a password that `fetch` refuses.
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { signal: AbortSignal.timeout(DEADLINE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("main");
  if (!fresh || response.status >= 500) {
    throw new Error(page.getElementById("why")?.textContent ?? `the answer was ${response.status}`);
  }
  const isInUse = !getSelection().isCollapsed || main.matches(":active");
  if (fresh.innerHTML !== shown && !isInUse) replaceContent(fresh);
  freshAt = new Date();
  stale.textContent = "";
}

async function keepFresh() {
  if (isLive() && !document.hidden) {
    await refresh().catch((error) => {
      const warning = `Not updated since ${freshAt.toLocaleTimeString()}: ${error.message}. Trying again.`;
      if (stale.textContent !== warning) stale.textContent = warning;
    });
  }
  setTimeout(keepFresh, EVERY_MS);
}

// The page that refuses a change has no address to fetch again.
if (!/\/(retry|discard|pause|resume)$/.test(location.pathname)) {
  live.hidden = false;
  live.addEventListener("click", () => live.setAttribute("aria-pressed", String(!isLive())));
  setTimeout(keepFresh, EVERY_MS);
}

addEventListener("keydown", (key) => {
  if (key.key === "/" && !key.target.matches("input")) {
    key.preventDefault();
    document.getElementById("search").focus();
  }
});
