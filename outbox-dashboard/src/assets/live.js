// Keeps the page fresh by fetching it again, and makes changes without leaving it. All else works without this.
"use strict";

const EVERY_MS = 2000;
const DEADLINE_MS = 15000;
// Longer than any change that the server lets take.
const CHANGE_DEADLINE_MS = 120000;
// Whoever has moved the pointer this recently may be on the way to a button.
const AIMING_MS = 1500;
const NOTICE_MS = 12000;
const OLD_MS = 10000;
const NOTICE_PARAMETERS = ["retried", "discarded", "but", "now"];

const [main, content, notice, stale, freshness, age, show, live, question] =
  ["main", "content", "notice", "stale", "freshness", "age", "show", "live", "question"].map((id) => document.getElementById(id));
// Not `location.href`, which may hold a password that `fetch` refuses.
const here = () => location.origin + location.pathname + location.search;

let isLive = sessionStorage.getItem("outbox-live") !== "off";
let shown = content.innerHTML;
let shownAt = Date.now();
// Why a newer page is not being shown, if one is not.
let heldFor = "";
let movedAt = 0;
let changes = 0;
let isChanging = false;
let noticeTimer;

// --- What is shown

const controls = () => [...content.querySelectorAll("a, button, [tabindex]")];
const scrollers = () => [...content.querySelectorAll(".scroll")];
// What a control acts on, so that the focus never lands on another row's button.
const identity = (control) => control.getAttribute("aria-label")?.replace(/^(Pause|Resume) /, "") ?? control.getAttribute("href");
const likeThis = (one) => controls().filter((control) => identity(control) === identity(one));
const buttons = () => [...content.querySelectorAll("button, a.button, tbody th a")].map((button) => ({
  name: button.getAttribute("aria-label") ?? button.getAttribute("href"),
  box: button.getBoundingClientRect(),
}));

// Returns what was there before.
function replaceContent(nodes) {
  const focused = controls().find((control) => control === document.activeElement);
  const [rank, region] = [focused && likeThis(focused).indexOf(focused), focused?.closest(".scroll")];
  const offsets = scrollers().map((scroller) => [scroller.scrollLeft, scroller.scrollTop]);
  const [before, top] = [[...content.childNodes], scrollY];
  content.replaceChildren(...nodes);
  scrollers().forEach((scroller, place) => scroller.scrollTo(...(offsets[place] ?? [0, 0])));
  if (scrollY !== top) scrollTo(scrollX, top);
  if (focused) {
    const successors = likeThis(focused);
    (successors[rank] ?? successors[0] ?? (region && likeThis(region)[0]) ?? main).focus({ preventScroll: true });
  }
  return before;
}

// Whether a button that was in view has gone, or is no longer where it was.
function hasMoved(before, after) {
  const isNear = (one, other) => Math.abs(one.top - other.top) < 3 && Math.abs(one.left - other.left) < 10;
  const inView = before.filter(({ box }) => box.bottom > 0 && box.top < innerHeight);
  return inView.some((old) => !after.some(({ name, box }) => name === old.name && isNear(box, old.box)));
}

// Shows a newer page unless that would get in someone's way. Returns why not, or nothing.
function offer(fresh, insist) {
  const html = fresh.innerHTML;
  if (html !== shown && !insist) {
    if (question.open) return "a question is open";
    if (content.matches(":active")) return "you are pressing on it";
    if (!getSelection().isCollapsed && getSelection().containsNode(content, true)) return "text is selected";
  }
  if (html !== shown) {
    const isAiming = !insist && (content.querySelector("tbody:hover") || Date.now() - movedAt < AIMING_MS);
    const [places, focused, top] = [isAiming && buttons(), document.activeElement, scrollY];
    const before = replaceContent([...fresh.childNodes]);
    if (isAiming && hasMoved(places, buttons())) {
      replaceContent(before);
      focused.focus({ preventScroll: true });
      scrollTo(scrollX, top);
      return "rows would move under the pointer";
    }
  }
  [shown, shownAt] = [html, Date.now()];
  return "";
}

function tellAge() {
  const seconds = Math.floor((Date.now() - shownAt) / 1000);
  const time = seconds < 120 ? `${seconds} s` : `${Math.floor(seconds / 60)} min`;
  age.textContent = `Updated ${time} ago${heldFor && `, and held as ${heldFor}`}`;
  show.hidden = !heldFor;
  live.setAttribute("aria-pressed", String(isLive));
  const isOld = heldFor || Date.now() - shownAt > OLD_MS;
  freshness.className = stale.textContent ? "bad" : !isLive ? "plain" : isOld ? "wary" : "good";
}

function tell(text, tone) {
  [notice.textContent, notice.className] = [text, tone];
  clearTimeout(noticeTimer);
  // Bad news stays until the next change.
  if (tone === "good") noticeTimer = setTimeout(() => tell("", ""), NOTICE_MS);
}

// --- Asking the server

// Fails unless the answer is a page of the dashboard's whose status is under `tolerated`.
async function load(address, options, tolerated) {
  const response = await fetch(new URL(address, here()), { signal: AbortSignal.timeout(DEADLINE_MS), ...options });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.getElementById("content") || response.status >= tolerated) {
    throw new Error(page.getElementById("why")?.textContent ?? `the answer was ${response.status}, and no page of the dashboard`);
  }
  return page;
}

async function refresh(insist) {
  const changesBefore = changes;
  try {
    const page = await load(here(), {}, 500);
    // One that was read before a change would undo it on the screen.
    if (changes === changesBefore && !isChanging) heldFor = offer(page.getElementById("content"), insist);
    stale.textContent = "";
  } catch (error) {
    const warning = `Not updated since ${new Date(shownAt).toLocaleTimeString()}: ${error.message}. Trying again.`;
    if (stale.textContent !== warning) stale.textContent = warning;
  }
  tellAge();
}

async function keepFresh() {
  if (isLive && !document.hidden) await refresh(false);
  setTimeout(keepFresh, EVERY_MS);
}

async function change(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  const signal = AbortSignal.timeout(CHANGE_DEADLINE_MS);
  isChanging = true;
  try {
    // It leads back to this page, which may be gone, as that of a discarded event is.
    const page = await load(form.getAttribute("action"), { method: "POST", body, signal }, 500);
    const said = page.getElementById("notice");
    question.close();
    if (said.textContent) tell(said.textContent, said.className);
    else tell(page.getElementById("why")?.textContent ?? "", "bad");
  } catch (error) {
    question.close();
    tell(`The change may not have been made: ${error.message}.`, "bad");
  }
  changes++;
  isChanging = false;
  await refresh(true);
}

async function ask(link) {
  try {
    const page = await load(link.getAttribute("href"), {}, 400);
    question.replaceChildren(...page.getElementById("content").childNodes);
    question.showModal();
    question.querySelector("[data-keeps]").focus({ preventScroll: true });
  } catch (error) {
    tell(error.message, "bad");
  }
}

// --- What people do

function goLive() {
  live.hidden = false;
  live.addEventListener("click", () => {
    isLive = !isLive;
    sessionStorage.setItem("outbox-live", isLive ? "on" : "off");
    tellAge();
  });
  show.addEventListener("click", () => refresh(true));
  for (const sign of ["pointermove", "touchstart"]) {
    content.addEventListener(sign, () => (movedAt = Date.now()), { passive: true });
  }
  document.addEventListener("visibilitychange", () => isLive && !document.hidden && refresh(false));
  document.addEventListener("click", (click) => {
    const control = click.target.closest("#content :is(button, [data-asks]), #question :is(a, button)");
    if (!control || click.ctrlKey || click.metaKey || click.shiftKey) return;
    // The second click of two may land on whatever has taken the first one's place.
    const isRepeat = click.detail > 1 || isChanging;
    if (isRepeat || control.matches("a")) click.preventDefault();
    if (!isRepeat && control.matches("[data-asks]")) ask(control);
    if (!isRepeat && control.matches("[data-keeps]")) question.close();
  });
  document.addEventListener("submit", (submit) => {
    if (submit.target.method !== "post") return;
    submit.preventDefault();
    change(submit.target, submit.submitter);
  });
  setTimeout(keepFresh, EVERY_MS);
  setInterval(tellAge, 1000);
  tellAge();
}

// A notice is told once, and not again at a reload.
if (notice.textContent) {
  const query = new URLSearchParams(location.search);
  NOTICE_PARAMETERS.forEach((name) => query.delete(name));
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  tell(notice.textContent, notice.className);
}
if (content.hasAttribute("data-live")) goLive();
// A search that has found nothing so far goes on by itself.
const older = content.querySelector("[data-goes-on]");
if (older) location.replace(older.href);

addEventListener("keydown", (key) => {
  if (key.key === "/" && !key.target.matches("input, select")) {
    key.preventDefault();
    document.getElementById("search").focus();
  }
});
