// Ties the page's events to the rest.

import { keepDraft, restoreDrafts } from "./drafts.js";
import { holdOnArrival, leaveFor, send, showInPlace, showRefusal } from "./forms.js";
import { main, showEndOfLog, watch } from "./live.js";

/**
 * Follows the link or sends the form that has this key. A form that still needs a text is opened.
 * @param {string} key
 */
function press(key) {
  const target = [...main.querySelectorAll("[data-key]")].find((one) => one.getAttribute("data-key") === key);
  if (target instanceof HTMLAnchorElement) {
    leaveFor(target.href);
  } else if (target instanceof HTMLFormElement) {
    const missing = target.querySelector(":invalid");
    if (!(missing instanceof HTMLElement)) return target.requestSubmit();
    target.closest("details")?.setAttribute("open", "");
    missing.focus();
  }
}

const TEXT_FIELD = "input:not([type=checkbox]), textarea, select";

/** Stays set if the field goes from the page, since the rest of the text must not be taken for decisions. */
let isTyping = false;
document.addEventListener("focusin", ({ target }) => (isTyping = /** @type {Element} */ (target).matches(TEXT_FIELD)));
document.addEventListener("pointerdown", () => (isTyping = false));

const openFolds = () => [...main.querySelectorAll(".actions > details[open]")];

main.addEventListener("refreshed", () => {
  restoreDrafts();
  showRefusal();
});

main.addEventListener("input", ({ target }) => keepDraft(/** @type {import("./drafts.js").Field} */ (target)));

main.addEventListener("submit", (event) => {
  if (!(event.target instanceof HTMLFormElement) || event.target.method !== "post") return;
  event.preventDefault();
  isTyping = false;
  void send(event.target);
});

main.addEventListener("click", async (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  if (target.matches("[data-choose-verified]")) {
    for (const box of main.querySelectorAll("[data-verified]:not(:checked)")) /** @type {HTMLElement} */ (box).click();
  } else if (target.closest(".actions > details:not([open]) > summary")) {
    event.preventDefault();
    target.closest("details")?.setAttribute("open", "");
    target.closest("details")?.querySelector("textarea")?.focus();
  } else if (target instanceof HTMLAnchorElement && target.matches("[data-in-place]")) {
    event.preventDefault();
    await showInPlace(target.href.replace(target.hash, "")).catch(() => location.assign(target.href));
    /** @type {HTMLElement | null} */ (main.querySelector(".file textarea"))?.focus();
  }
});

document.addEventListener("keydown", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  const search = main.querySelector("input[type=search]");
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    target.closest("form")?.requestSubmit();
  } else if (event.key === "Escape") {
    const address = new URL(location.href);
    if (address.searchParams.has("line")) {
      address.searchParams.delete("line");
      showInPlace(address.href).catch(() => location.assign(address));
    }
    isTyping = false;
    target.closest(".actions > details")?.querySelector("summary")?.focus();
    for (const fold of openFolds()) fold.removeAttribute("open");
  } else if (hasModifier || event.repeat || main.inert || isTyping || target.matches(TEXT_FIELD)) {
    return;
  } else if (event.key === "/" && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  } else if (/^[a-z]$/.test(event.key) && !openFolds().length && !new URL(location.href).searchParams.has("line")) {
    // While a form is open or on its way, a letter is meant for that.
    event.preventDefault();
    press(event.key);
  }
});

// The browser may bring the page back as it was left.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

// The cookie has the token by now, and a bookmark or a screenshot should not.
const address = new URL(location.href);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}
restoreDrafts();
holdOnArrival();
showEndOfLog();
const box = main.querySelector(".graph a.running, .graph a.paused, .graph a[aria-current]");
box?.closest(".wide")?.scrollTo(box.getBoundingClientRect().right - main.getBoundingClientRect().right + 120, 0);
void watch();
