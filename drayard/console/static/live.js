// A part of a page that shows one answer of the server's, and follows it.

import { h, refill } from "./dom.js";
import { ask } from "./server.js";
import { notice, sentence } from "./widgets.js";

// `source` gives the path to ask. Changes in the cluster cause a request every `pace` ms at most.
export function live(source, render, { pace = 0 } = {}) {
  const element = h("div", { class: "stack" }, h("p", { class: "quiet" }, "Loading…"));
  let answer, shown, askedAt, timer, isBusy, isDue;

  function redraw() {
    if (shown) refill(element, render(answer));
  }

  async function load() {
    try {
      answer = await ask(source());
      // The minute is part of it because pages show ages.
      const before = shown;
      shown = JSON.stringify([answer, source(), new Date().getMinutes()]);
      if (shown !== before) redraw();
    } catch (error) {
      if (error.status === 0 && shown) return; // The frame says so, and old facts beat none.
      refill(element, notice("bad", sentence(error.message)));
      shown = undefined;
    }
  }

  async function reload() {
    isDue = true;
    if (isBusy) return;
    isBusy = true;
    while (isDue) {
      isDue = false;
      askedAt = performance.now();
      await load();
    }
    isBusy = false;
  }

  function refresh() {
    clearTimeout(timer);
    timer = setTimeout(() => element.isConnected && reload(), askedAt + pace - performance.now());
  }

  reload();
  return { element, redraw, reload, refresh };
}
