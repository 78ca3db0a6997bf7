// Keeps what is typed in a form until it is sent, for as long as the tab is open.

import { main } from "./live.js";

const unsent = /** @type {HTMLElement} */ (document.getElementById("unsent"));

/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Field */

/**
 * The name under which a field's value is kept, unless it is not to be.
 * @param {Field} field
 * @returns {string | undefined}
 */
function draftName(field) {
  const label = field.type === "password" ? null : field.closest("main form[method=post] label");
  return label ? `${document.body.dataset.root}${label.id}` : undefined;
}

/** @type {(field: Field) => field is HTMLInputElement} */
const isTick = (field) => field.type === "checkbox";

/** @type {(within: ParentNode) => Field[]} */
const fieldsOf = (within) => [.../** @type {NodeListOf<Field>} */ (within.querySelectorAll("label > [name]"))];

/** @type {WeakSet<Field>} */
const restored = new WeakSet();

/**
 * An empty field is a draft too if it was drawn with a value.
 * @param {Field} field
 */
export function keepDraft(field) {
  const name = draftName(field);
  if (!name) return;
  const value = isTick(field) && !field.checked ? "" : field.value;
  const wasFilled = isTick(field) ? field.defaultChecked : field instanceof HTMLSelectElement || field.defaultValue;
  if (value || wasFilled) sessionStorage.setItem(name, value);
  else sessionStorage.removeItem(name);
}

/**
 * Returns what forgets the drafts of a form, even once that has gone from the page.
 * @param {HTMLFormElement} form
 */
export function forgetterOf(form) {
  const names = fieldsOf(form).map((field) => draftName(field) ?? "");
  return () => names.forEach((name) => sessionStorage.removeItem(name));
}

/** Fills new fields with what was typed in them before, and offers text whose form has gone. */
export function restoreDrafts() {
  const present = new Set();
  for (const field of fieldsOf(main)) {
    const name = draftName(field) ?? "";
    const draft = sessionStorage.getItem(name);
    present.add(name);
    if (restored.has(field)) continue;
    restored.add(field);
    // Over a slow link, typing can begin before this script has come.
    const isEdited = !(field instanceof HTMLSelectElement) && (isTick(field) ? field.checked !== field.defaultChecked : field.value !== field.defaultValue);
    if (isEdited) keepDraft(field);
    if (isEdited || draft === null) continue;
    if (isTick(field)) field.checked = draft !== "";
    else field.value = draft;
    for (let fold = field.closest("details"); fold; fold = fold.parentElement?.closest("details") ?? null) fold.open = true;
  }
  const run = location.pathname.match(/^.*\/(runs|review)\/[^/]+/)?.[0];
  const isOrphan = (/** @type {string} */ name) => name.startsWith(`${run}/`) && name.endsWith("/text") && !present.has(name);
  const orphans = Object.keys(sessionStorage).filter(isOrphan).sort();
  if (unsent.dataset.names !== orphans.join()) unsent.replaceChildren(...orphans.map(offer));
  unsent.dataset.names = orphans.join();
}

/**
 * @param {string} name
 * @returns {Node}
 */
function offer(name) {
  const template = /** @type {HTMLTemplateElement} */ (document.getElementById("unsent-card"));
  const card = /** @type {DocumentFragment} */ (template.content.cloneNode(true));
  card.querySelector("textarea")?.append(sessionStorage.getItem(name) ?? "");
  card.querySelector("button")?.addEventListener("click", () => {
    sessionStorage.removeItem(name);
    restoreDrafts();
  });
  return card;
}
