// The list of profiles.

import { h, path } from "../dom.js";
import { live } from "../live.js";
import { chip, empty, heading, table } from "../widgets.js";

let chosen; // It outlasts a visit to another page.

export function profilesPage(status) {
  const namespace = h("input", {
    type: "search",
    value: chosen ?? status.namespace,
    placeholder: "All namespaces",
    oninput() {
      chosen = namespace.value;
      view.reload();
    },
  });
  const source = () => path`/api/page/profiles?namespace=${namespace.value.trim()}`;
  const view = live(source, (rows) => render(rows, namespace.value.trim()), { pace: 4000 });
  const top = heading("Profiles", { under: "Name a shape once, and pods ask for it with one label." },
    h("label", { class: "row quiet" }, "Namespace", namespace),
    h("a", { class: "button primary", href: "#/profiles/new" }, "New profile"));
  return { title: "Profiles", content: [top, view.element], refresh: view.refresh };
}

export function listedNamespace(status) {
  return chosen?.trim() || status.namespace;
}

function render(rows, namespace) {
  if (!rows.length) {
    const title = namespace ? `No profiles in ${namespace}` : "No profiles yet";
    return empty(title, "Make one here, or with ", h("code", {}, "drayard profile create"), ".");
  }
  return h("div", { class: "card" }, table(["Profile", "CPU", "Memory", "Devices", "Nodes"], rows.map(cells)));
}

function cells({ profile, mistakes, devices, placement }) {
  const href = path`#/profiles/${profile.namespace}/${profile.name}`;
  const tags = (texts, none) =>
    texts.length ? h("div", { class: "tags" }, texts.map((text) => h("code", {}, text))) : h("span", { class: "quiet" }, none);
  return [
    [
      h("div", { class: "tags" },
        h("a", { class: "name", href, "data-key": href }, profile.name),
        h("span", { class: "quiet small" }, profile.namespace),
        mistakes.length > 0 && chip("bad", "Has mistakes")),
      profile.description && h("p", { class: "quiet small" }, profile.description),
    ],
    profile.cpu ?? "–",
    profile.memory ?? "–",
    tags(devices, "None"),
    tags(placement, "Any"),
  ];
}
