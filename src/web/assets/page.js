// Keeps the page up to date, sends its forms, and keeps what is typed in them. The server draws everything.

const main = /** @type {HTMLElement} */ (document.getElementById("main"));
const offline = /** @type {HTMLElement} */ (document.getElementById("offline"));
const unsent = /** @type {HTMLElement} */ (document.getElementById("unsent"));

/** Milliseconds between two tries while the server is away. */
const RETRY = 1000;

/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Field */

/**
 * Makes `old` like `fresh`, and leaves alone what the reader has typed, unfolded or selected.
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches(".error") || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "disabled" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }

  // A child is known by its id, or else by its place among those of its kind.
  /** @type {(parent: Node) => [string, ChildNode][]} */
  const keyed = (parent) => {
    /** @type {Map<string, number>} */
    const counts = new Map();
    return [...parent.childNodes].map((child) => {
      const kind = `${child.nodeName} ${(child instanceof Element && child.getAttribute("id")) || ""}`;
      counts.set(kind, (counts.get(kind) ?? 0) + 1);
      return [`${kind} ${counts.get(kind)}`, child];
    });
  };
  const [had, wanted] = [new Map(keyed(old)), new Map(keyed(fresh))];
  for (const [key, child] of had) if (!wanted.has(key)) child.remove();
  let next = old.firstChild;
  for (const [key, child] of wanted) {
    const kept = had.get(key);
    if (kept) update(kept, child);
    // An element that is moved loses the focus, so the text between elements makes way for it.
    while (kept instanceof Element && next && !(next instanceof Element)) {
      const text = next;
      next = next.nextSibling;
      text.remove();
    }
    if (kept && kept === next) next = kept.nextSibling;
    else old.insertBefore(kept ?? child, next);
  }
}

/** Asks for the page again, and shows what is new in it. */
async function refresh() {
  const response = await fetch(location.href, { headers: { "If-None-Match": main.dataset.tag ?? "" } });
  if (response.status === 304) return;
  const text = await response.text();
  const page = new DOMParser().parseFromString(text, "text/html");
  const fresh = response.headers.get("Content-Type")?.startsWith("text/html") && page.getElementById("main");
  if (!fresh) throw new Error(text);
  const log = main.querySelector(".log");
  const wasAtEnd = !log || log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  document.title = page.title;
  const known = new Set(main.querySelectorAll(".actions > form button"));
  update(main, fresh);
  // The second half of a double click must not land on a button that has just taken the first one's place.
  for (const button of main.querySelectorAll(".actions > form button")) {
    if (known.has(button)) continue;
    button.setAttribute("disabled", "");
    setTimeout(() => button.removeAttribute("disabled"), 1000);
  }
  if (wasAtEnd || !log.isConnected) showEndOfLog();
  restoreDrafts();
}

function showEndOfLog() {
  const log = main.querySelector(".log");
  log?.scrollTo(0, log.scrollHeight);
}

async function watch() {
  for (let pause = Number(main.dataset.every); ; ) {
    await new Promise((resolve) => {
      setTimeout(resolve, document.hidden ? 10 * RETRY : pause);
      document.onvisibilitychange = resolve;
    });
    pause = Number(main.dataset.every);
    try {
      await refresh();
      offline.hidden = true;
    } catch (error) {
      const isAway = error instanceof TypeError || !(error instanceof Error);
      offline.textContent = isAway ? "The server is not answering. Runs go on without it. Trying again…" : error.message;
      offline.hidden = false;
      pause = RETRY;
    }
  }
}

/**
 * The name under which a field's value is kept, unless it is not to be.
 * @param {EventTarget | null} field
 * @returns {string | undefined}
 */
function draftName(field) {
  const label = field instanceof Element ? field.closest("main form[method=post] label") : null;
  return label ? `${document.body.dataset.root}${label.id}` : undefined;
}

/** @type {(field: Field) => field is HTMLInputElement} */
const isTick = (field) => field.type === "checkbox";

/** @type {(within: ParentNode) => NodeListOf<Field>} */
const fieldsOf = (within) => within.querySelectorAll("label > [name]");

/** @type {WeakSet<Field>} */
const restored = new WeakSet();

/** Fills new fields with what was typed in them before, and offers text whose form has gone. */
function restoreDrafts() {
  const present = new Set();
  for (const field of fieldsOf(main)) {
    const name = draftName(field) ?? "";
    const draft = sessionStorage.getItem(name);
    present.add(name);
    if (restored.has(field)) continue;
    restored.add(field);
    if (draft === null) continue;
    if (isTick(field)) field.checked = true;
    else field.value = draft;
    field.closest("details")?.setAttribute("open", "");
  }
  const run = location.pathname.match(/^.*\/runs\/[^/]+/)?.[0];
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

/** @param {HTMLFormElement} form */
async function send(form) {
  const [button, error] = [form.querySelector("button"), form.querySelector(".error")];
  if (!button || !error || button.disabled) return;
  button.disabled = true;
  error.textContent = "";
  // The form may be gone from the page by the time that the answer comes.
  const drafts = [...fieldsOf(form)].map((field) => draftName(field) ?? "");
  try {
    const body = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
    const response = await fetch(form.action, { method: "POST", body });
    if (!response.redirected) throw new Error(await response.text());
    for (const name of drafts) sessionStorage.removeItem(name);
    form.reset();
    form.closest("details")?.removeAttribute("open");
    if (`${location.pathname}/`.startsWith(`${new URL(response.url).pathname}/`)) restoreDrafts();
    else location.assign(response.url);
  } catch (failure) {
    const isAway = failure instanceof TypeError || !(failure instanceof Error);
    const message = isAway ? "The server did not answer, so this may not have been done." : failure.message;
    if (form.isConnected) error.textContent = message;
    else alert(message);
  } finally {
    button.disabled = false;
  }
}

main.addEventListener("input", ({ target }) => {
  const [name, field] = [draftName(target), /** @type {Field} */ (target)];
  if (!name) return;
  if (isTick(field) ? field.checked : field.value) sessionStorage.setItem(name, field.value);
  else sessionStorage.removeItem(name);
});

main.addEventListener("submit", (event) => {
  if (!(event.target instanceof HTMLFormElement) || event.target.method !== "post") return;
  event.preventDefault();
  void send(event.target);
});

document.addEventListener("keydown", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  const search = main.querySelector("input[type=search]");
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    target.closest("form")?.requestSubmit();
  } else if (event.key === "Escape") {
    const fold = target.closest(".actions details");
    fold?.removeAttribute("open");
    fold?.querySelector("summary")?.focus();
  } else if (event.key === "/" && search instanceof HTMLElement && !target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

// The cookie has the token by now, and a bookmark or a screenshot should not.
const address = new URL(location.href);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}
restoreDrafts();
showEndOfLog();
const box = main.querySelector(".graph a.running, .graph a.paused, .graph a[aria-current]");
box?.closest(".wide")?.scrollTo(box.getBoundingClientRect().right - main.getBoundingClientRect().right + 120, 0);
void watch();
