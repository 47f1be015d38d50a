// What each namespace holds, beside its DeviceQuotas.

import { h } from "../dom.js";
import { gauge } from "../gauges.js";
import { icon } from "../icons.js";
import { listPage } from "../live.js";
import { empty, notice, prose, rest, sentence, title } from "../widgets.js";

export function quotasPage() {
  const under = "What each namespace holds. A quota also counts what is asked for and not yet given.";
  return listPage({ title: "Quotas", under, label: "Filter namespaces", source: "/api/page/quotas", pace: 2000 }, render);
}

function render({ namespaces, matching, remark }, text) {
  return [
    remark && notice("warn", sentence(remark)),
    h("div", { class: "cards wide" }, namespaces.map(card)),
    !matching && (text
      ? empty("No namespace matches", "The filter looks at the names of namespaces and of quotas.")
      : empty("No namespace holds anything", "A DeviceQuota shows up here, and so does a namespace that has a device or a volume.")),
    rest(namespaces.length, matching),
  ];
}

function card({ name, held, quotas }) {
  const amount = ([what, family, figure]) => h("li", { class: `kind ${family}` }, icon(family), h("span", { class: "quiet" }, what), h("b", {}, figure));
  return h("article", { class: "card stack", "aria-label": name },
    h("div", { class: "row" }, title("h2", name), !quotas.length && h("span", { class: "quiet small end" }, "no quota")),
    held.length > 0 ? h("ul", { class: "held", "aria-label": "Holds" }, held.map(amount)) : h("p", { class: "quiet" }, "It holds nothing."),
    quotas.map(quota));
}

function quota({ name, gauges, troubles }) {
  return h("section", { class: "quota stack" },
    h("h3", {}, "DeviceQuota ", h("code", {}, name)),
    troubles.map((text) => h("p", { class: "trouble warn small" }, prose(sentence(text)))),
    gauges.length > 0 && h("div", { class: "gauges" }, gauges.map(gauge)));
}
