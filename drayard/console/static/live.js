// A part of a page that shows one answer of the server's, and follows it.

import { query, setQuery } from "./address.js";
import { h, path, refill } from "./dom.js";
import { report } from "./pulse.js";
import { ask } from "./server.js";
import { filter, heading, problem } from "./widgets.js";

const LATE_MS = 8000;

// `source` gives the path to ask. Changes in the cluster cause a request every `pace` ms at most.
export function live(source, render, { pace = 0 } = {}) {
  const element = h("div", { class: "stack view" }, h("p", { class: "quiet" }, "Loading…"));
  let answer, shown, askedAt, timer, isBusy, isDue;

  function redraw() {
    if (shown) refill(element, render(answer));
  }

  function markLate(isLate) {
    element.toggleAttribute("data-late", isLate && Boolean(shown));
    report();
  }

  async function load() {
    const asked = source();
    const patience = setTimeout(markLate, LATE_MS, true);
    try {
      const next = await ask(asked);
      if (asked !== source()) return; // The filter has changed, and another request is due.
      // The minute is part of it because pages show ages.
      const before = shown;
      [answer, shown] = [next, JSON.stringify([next, asked, new Date().getMinutes()])];
      if (shown !== before) redraw();
      markLate(false);
    } catch (error) {
      // The frame says that they are old, and old facts beat none.
      if (error.status !== 0 || !shown) {
        refill(element, problem(error));
        shown = undefined;
      }
      markLate(true);
    } finally {
      clearTimeout(patience);
    }
  }

  async function reload() {
    isDue = true;
    if (isBusy) return;
    isBusy = true;
    while (isDue && element.isConnected) {
      isDue = false;
      askedAt = performance.now();
      await load();
    }
    isBusy = false;
  }

  function refresh() {
    clearTimeout(timer);
    timer = setTimeout(reload, askedAt + pace - performance.now());
  }

  queueMicrotask(reload);
  return { element, redraw, reload, refresh };
}

// A page that is one list, which the server filters. `render` also gets the filter's text, and the view.
export function listPage({ title, under, label, source, pace = 1000 }, render) {
  const search = filter(label, "filter", () => {
    setQuery("limit", undefined);
    view.reload();
  });
  const asked = () => source + path`?filter=${search.value.trim()}&limit=${query().get("limit") ?? ""}`;
  const view = live(asked, (answer) => render(answer, search.value.trim(), view), { pace });
  return { title, content: [heading(title, { under }, search), view.element], refresh: view.refresh };
}
