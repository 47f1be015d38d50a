// What lasts on the nodes' disks: Datasets, volumes and snapshots.

import { h, path } from "../dom.js";
import { icon } from "../icons.js";
import { listPage } from "../live.js";
import { age, chip, counted, prose, rest, table, title } from "../widgets.js";

const DATASET_STATES = {
  ready: ["good", "Ready"],
  filling: ["network", "Filling"],
  failed: ["bad", "Failed"],
  unready: ["warn", "Not ready"],
  deleting: ["warn", "Deleting"],
};
const TONES = { Ready: "good", Filling: "network", Sealing: "network", Pending: "free", Waiting: "free", Skipped: "free", Removed: "free", Unknown: "warn", Cordoned: "warn", Unavailable: "warn" };

export function storagePage() {
  const under = "What lasts on the nodes' disks. Scratch volumes are on each node's page.";
  return listPage({ title: "Storage", under, label: "Filter storage", source: "/api/page/storage" }, render);
}

function render({ datasets, volumes, snapshots }, text) {
  function section(name, { rows, matching, hidden }, draw) {
    const none = text ? "None matches the filter." : "There are none.";
    return h("section", { class: "stack part", "aria-label": name },
      h("h2", {}, name, matching > 0 && h("span", { class: "count" }, matching)),
      rows.length > 0 && draw(rows),
      hidden ? h("p", { class: "quiet" }, "You may not list all of them.") : !rows.length && h("p", { class: "quiet" }, none),
      rest(rows.length, matching));
  }
  const listed = (first) => (rows) => h("div", { class: "card" }, table([first, "State", "Size", "Class", "Node", "Age"], rows.map(cells)));
  return [
    section("Datasets", datasets, (rows) => h("div", { class: "cards wide" }, rows.map(dataset))),
    section("Volumes", volumes, listed("PVC")),
    section("Snapshots", snapshots, listed("Snapshot")),
  ];
}

function dataset({ name, state, message, size, device_class: deviceClass, ready_nodes: ready, desired_nodes: desired, copies, copy_count: count, pods }) {
  return h("article", { class: "card stack storage", "aria-label": name },
    h("div", {},
      h("div", { class: "row" },
        icon("storage"),
        title("h2", name),
        chip(...DATASET_STATES[state]),
        h("span", { class: "quiet small end" }, `ready on ${ready} of ${counted(desired, "node")}`)),
      h("p", { class: "quiet small" }, `${size} of ${deviceClass || "the default class"} on each node`)),
    message && h("p", { class: "small" }, prose(message)),
    copies.length > 0 && h("ul", { class: "copies small" }, copies.map(copy)),
    count > copies.length && h("p", { class: "quiet small" }, `and ${counted(count - copies.length, "more node")}`),
    pods.length > 0 && h("p", { class: "quiet small" }, `Used by ${pods.slice(0, 4).join(", ")}`, pods.length > 4 && ` and ${pods.length - 4} more`));
}

function copy({ node: on, state, detail }) {
  return h("li", {}, node(on), h("span", {}, phaseChip(state)), h("span", { class: "quiet" }, prose(detail)));
}

function cells({ title: name, caption, node: on, device_class: deviceClass, size, phase, trouble, encrypted, since }) {
  return [
    [h("div", { class: "tags" }, title("b", name), encrypted && chip("free", "Encrypted")), caption && h("p", { class: "quiet small" }, caption)],
    [phaseChip(phase), trouble && h("p", { class: "quiet small" }, prose(trouble))],
    size,
    deviceClass,
    node(on),
    since && age(since),
  ];
}

function node(name) {
  return h("a", { href: path`#/nodes/${name}` }, name);
}

function phaseChip(phase) {
  return chip(TONES[phase] ?? "bad", phase);
}
