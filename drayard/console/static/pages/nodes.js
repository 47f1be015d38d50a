// The whole cluster's devices, and a card for each node.

import { setQuery } from "../address.js";
import { h, path } from "../dom.js";
import { bar, free, gauge, inUse } from "../gauges.js";
import { icon } from "../icons.js";
import { listPage } from "../live.js";
import { chip, counted, empty, prose, title } from "../widgets.js";

export function nodesPage() {
  const under = "What each node offers, and how much of it is free.";
  return listPage({ title: "Nodes", under, label: "Filter nodes", source: "/api/page/nodes" }, render);
}

// A cordon is somebody's decision, and not a fault.
export function toneOf(trouble) {
  return trouble.includes("cordon") ? "warn" : "bad";
}

export function troubleChips({ troubles }) {
  return troubles.map((text) => chip(toneOf(text), text));
}

function render({ totals, nodes, pools, matching, troubled }, text, view) {
  function more() {
    setQuery("limit", nodes.length * 2);
    view.reload();
  }
  const troubledFirst = nodes.toSorted((a, b) => Boolean(b.troubles.length) - Boolean(a.troubles.length));
  const cards = troubledFirst.map((node) => card(node, node.name, path`#/nodes/${node.name}`));
  if (pools) cards[pools.troubles.length ? "unshift" : "push"](card(pools, "Cluster-wide pools", "#/pools"));
  return [
    totals.length > 0
      ? h("section", { class: "totals", "aria-label": "The whole cluster" }, totals.map(total))
      : empty("No devices yet", "No driver has published any. ", h("code", {}, "drayard doctor"), " says why."),
    matching > 0 && h("p", { class: "quiet" }, counted(matching, "node"), text && " found", troubled > 0 && `, ${troubled} in need of a look`),
    h("div", { class: "cards" }, cards),
    text && !cards.length && empty("No node matches", "The filter looks at nodes, their labels and troubles, and at devices, models and pods."),
    matching > nodes.length &&
      h("p", { class: "row quiet" }, `These are ${nodes.length} of ${matching} nodes.`,
        h("button", { type: "button", "data-key": "more", onclick: more }, "Show more")),
  ];
}

function total(usage) {
  return h("div", { class: `total ${usage.family}` },
    h("span", { class: "kind quiet" }, icon(usage.family), title("span", usage.title)), free(usage), bar(usage), inUse(usage));
}

function card(node, called, href) {
  const { devices, troubles, notes, gauges, found } = node;
  return h("article", { class: "card node stack" },
    h("div", { class: "row" },
      title("h2", called, (parts) => h("a", { href, "data-key": href }, parts)),
      h("span", { class: "quiet small end" }, devices)),
    troubles.length > 0 && h("div", { class: "tags" }, troubleChips(node)),
    notes.slice(0, 2).map(({ kind, text }) => h("p", { class: `trouble small ${toneOf(kind)}` }, prose(text))),
    found && h("p", { class: "small" }, h("span", { class: "quiet" }, "Has "), found),
    gauges.map(gauge));
}
