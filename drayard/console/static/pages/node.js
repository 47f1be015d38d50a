// One node, drawn as it is built: NUMA nodes, their PCIe roots, and the devices under each.

import { asLastSeen } from "../address.js";
import { h, path } from "../dom.js";
import { gauge } from "../gauges.js";
import { icon } from "../icons.js";
import { live } from "../live.js";
import { chip, drawer, empty, facts, heading, holders, notice, prose, reason, title } from "../widgets.js";
import { toneOf, troubleChips } from "./nodes.js";

const STATES = {
  free: ["free", "Free"],
  shared: ["shared", "In use"],
  full: ["full", "Taken"],
  blocked: ["free", "Blocked"],
  unavailable: ["warn", "Unavailable"],
  cordoned: ["warn", "Cordoned"],
  unhealthy: ["bad", "Unhealthy"],
  missing: ["bad", "Missing"],
};

// With no name, it shows the pools that belong to no one node.
export function nodePage(status, name) {
  const called = name ?? "Cluster-wide pools";
  const source = name ? path`/api/page/nodes/${name}` : "/api/page/pools";
  const view = live(() => source, (picture) => render(picture, called));
  return { title: called, content: view.element, refresh: view.refresh };
}

function render({ card, unpublished, numa, labels, taints }, called) {
  const crumb = { href: asLastSeen(""), text: "Nodes" };
  const chips = troubleChips(card);
  const marks = [...taints.map((taint) => ["taint", taint]), ...Object.entries(labels)];
  return [
    heading(called, { crumb, chips }),
    card.notes.map((note) => notice(toneOf(note.kind), reason(note))),
    card.gauges.length > 0 && h("section", { class: "card gauges", "aria-label": "Totals" }, card.gauges.map(gauge)),
    unpublished.length > 0 &&
      h("section", { class: "numa" }, h("h2", {}, "No longer published"), root({ tiles: unpublished }, false)),
    numa.length + unpublished.length > 0
      ? h("div", { class: "machine" }, numa.map(numaNode))
      : empty("No devices", "On the node, ", h("code", {}, "drayard inspect"), " says what it would offer, and why."),
    marks.length > 0 && drawer("Labels and taints", facts(marks)),
  ];
}

function numaNode({ name, roots }, _, all) {
  const isPlaced = roots.some((root) => root.name);
  const called = name ? `NUMA node ${name}` : isPlaced || all.length > 1 ? "Not on a NUMA node" : "Devices";
  return h("section", { class: name ? "numa" : "numa unplaced", "--roots": roots.length },
    h("h2", {}, called),
    h("div", { class: "roots" }, roots.map((pcieRoot) => root(pcieRoot, isPlaced))));
}

function root({ name, tiles }, isPlaced) {
  return h("section", { class: name ? "root" : "loose" },
    isPlaced && h("h3", {}, name ? ["PCIe root ", h("code", {}, name)] : "Not under a PCIe root"),
    h("ul", {}, tiles.map((device) => h("li", {}, tile(device)))));
}

function tile({ id, label, family, caption, state, troubles, gauges, holders: held, attributes }) {
  const [tone, words] = STATES[state];
  return h("article", { class: `tile ${family} ${state}`, "aria-label": label },
    h("details", { "data-key": id },
      h("summary", {},
        icon(family),
        h("span", {}, title("b", label), h("span", { class: "quiet small" }, caption)),
        chip(tone, words)),
      facts(Object.entries(attributes))),
    troubles.map((text) => h("p", { class: "trouble small" }, prose(text))),
    gauges.map(gauge),
    holders(held, id));
}
