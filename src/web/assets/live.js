// Keeps the page up to date. The server draws everything.

export const main = /** @type {HTMLElement} */ (document.getElementById("main"));
const offline = /** @type {HTMLElement} */ (document.getElementById("offline"));

/** Milliseconds between two tries while the server is away. */
const RETRY = 1000;
/** How many milliseconds a button waits that has appeared where another was. */
const HOLD = 700;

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
  // A form keeps its key until it has been carried out.
  if (old.matches(".error, [name=form-key]") || old.isEqualNode(fresh)) return;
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
export async function refresh() {
  const address = location.href;
  const response = await fetch(address, { headers: { "If-None-Match": main.dataset.tag ?? "" } });
  if (response.status === 304) return;
  const text = await response.text();
  if (address !== location.href) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  const fresh = response.headers.get("Content-Type")?.startsWith("text/html") && page.getElementById("main");
  if (!fresh) throw new Error(text);
  const log = main.querySelector(".log");
  const wasAtEnd = !log || log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  document.title = page.title;
  const known = new Set(buttons());
  const focused = document.activeElement;
  update(main, fresh);
  // It has lost the focus if an element around it was moved.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
  hold(buttons().filter((button) => !known.has(button)));
  if (wasAtEnd || !log.isConnected) showEndOfLog();
  main.dispatchEvent(new Event("refreshed"));
}

/** Those that one click or one key sets off. */
export const buttons = () => [...main.querySelectorAll(".actions > form button, form[data-key] button")];

/**
 * The second half of a double click must not land on a button that has just taken the first one's place.
 * @param {Element[]} held
 */
export function hold(held) {
  for (const button of held) {
    button.setAttribute("disabled", "");
    setTimeout(() => button.removeAttribute("disabled"), HOLD);
  }
}

export function showEndOfLog() {
  const log = main.querySelector(".log");
  log?.scrollTo(0, log.scrollHeight);
}

export async function watch() {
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
