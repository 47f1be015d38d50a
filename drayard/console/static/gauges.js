// Bars: how much of a thing is in use, unavailable and free.

import { h } from "./dom.js";
import { title } from "./widgets.js";

export function bar({ title: name, family, fraction, used, total, free, unavailable_fraction: lost }) {
  return h("div", {
    class: `bar ${family}`,
    role: "meter",
    "aria-label": name,
    "aria-valuenow": Math.round(fraction * 100),
    "aria-valuetext": `${used} of ${total} in use, ${free} free`,
  },
  fraction > 0 && h("span", { "--fraction": fraction }),
  lost > 0 && h("span", { class: "lost", "--fraction": lost }));
}

export function gauge(usage) {
  return h("div", { class: "gauge" }, title("span", usage.title), free(usage), bar(usage), inUse(usage));
}

export function free(usage) {
  return h("span", { class: "amount" }, h("b", {}, usage.free), " free");
}

export function inUse({ family, used, total, unavailable }) {
  return h("span", { class: "use" },
    h("span", {}, `${used} of ${total} ${family === "compute" ? "requested" : "in use"}`),
    unavailable && h("span", { class: "trouble" }, `${unavailable} unavailable`));
}
