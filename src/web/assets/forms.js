// Sends forms without leaving the page, so that a refusal loses nothing that was typed.

import { forgetterOf } from "./drafts.js";
import { buttons, hold, main, refresh } from "./live.js";

const refusal = /** @type {HTMLElement} */ (document.getElementById("refusal"));

/** Is set while the browser goes to the page that a form or a key has led to. */
const ARRIVING = "arriving";

/**
 * The last form that was refused, and why.
 * @type {{ form: HTMLFormElement, message: string } | undefined}
 */
let refused;

/** A refusal is shown in its form, or on top of the page once that has gone. */
export function showRefusal() {
  refusal.hidden = !refused || refused.form.isConnected;
  refusal.textContent = refusal.hidden ? "" : (refused?.message ?? "");
}

/** @param {string} address */
export function leaveFor(address) {
  sessionStorage.setItem(ARRIVING, "yes");
  main.inert = true;
  location.assign(address);
}

/** A key or a click that came twice must not decide the next item of the queue too. */
export function holdOnArrival() {
  if (sessionStorage.getItem(ARRIVING)) hold(buttons());
  sessionStorage.removeItem(ARRIVING);
}

/**
 * Shows another query of this page where the reader is.
 * @param {string} address
 */
export async function showInPlace(address) {
  history.replaceState(null, "", address);
  delete main.dataset.tag;
  await refresh();
}

/** @param {HTMLFormElement} form */
export async function send(form) {
  const [button, error] = [form.querySelector("button"), form.querySelector(".error")];
  if (!button || !error || button.disabled) return;
  button.disabled = true;
  error.textContent = "";
  refused = undefined;
  showRefusal();
  const forgetDrafts = forgetterOf(form);
  let next;
  try {
    const body = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
    const response = await fetch(form.action, { method: "POST", body, headers: { Accept: "text/plain" } });
    const text = await response.text();
    if (!response.ok) throw new Error(text);
    next = new URL(text, location.href);
  } catch (failure) {
    const isAway = failure instanceof TypeError || !(failure instanceof Error);
    refused = { form, message: isAway ? "The server did not answer. It is safe to send this again." : failure.message };
    error.textContent = refused.message;
    form.closest("details")?.setAttribute("open", "");
    button.disabled = false;
    showRefusal();
    return;
  }
  forgetDrafts();
  const isOfThisRun = next.pathname.includes("/runs/") && location.pathname === `${next.pathname}/diff`;
  if (next.pathname !== location.pathname && !isOfThisRun) return leaveFor(next.href);
  // It is drawn anew, with another key.
  (form.parentElement?.matches(".actions > details") ? form.parentElement : form).id = "";
  await showInPlace(next.pathname.includes("/review") ? next.href : location.href).catch(() => {});
}
