// The list of profiles.

import { lastQuery, setQuery } from "../address.js";
import { h, path } from "../dom.js";
import { live } from "../live.js";
import { chip, empty, filter, heading, table } from "../widgets.js";

export function profilesPage(status) {
  const search = filter("Filter profiles", "filter", () => view.redraw());
  const namespace = h("input", {
    type: "search",
    value: lastQuery("profiles").get("namespace") ?? status.namespace,
    placeholder: "All namespaces",
    oninput() {
      setQuery("namespace", namespace.value);
      view.reload();
    },
  });
  const source = () => path`/api/page/profiles?namespace=${namespace.value.trim()}`;
  const view = live(source, (rows) => render(rows, namespace.value.trim(), search.value), { pace: 4000 });
  const top = heading("Profiles", { under: "Name a shape once, and pods ask for it with one label." },
    search,
    h("label", { class: "row quiet" }, "Namespace", namespace),
    h("a", { class: "button primary", href: "#/profiles/new" }, "New profile"));
  return { title: "Profiles", content: [top, view.element], refresh: view.refresh };
}

export function listedNamespace(status) {
  return lastQuery("profiles").get("namespace")?.trim() || status.namespace;
}

function render(rows, namespace, text) {
  if (!rows.length) {
    const title = namespace ? `No profiles in ${namespace}` : "No profiles yet";
    return empty(title, "Make one here, or with ", h("code", {}, "drayard profile create"), ".");
  }
  const words = text.toLowerCase().split(/\s+/);
  const found = rows.filter((row) => words.every((word) => row.text.includes(word)));
  if (!found.length) return empty("No profile matches", "The filter looks at all that a profile says.");
  return h("div", { class: "card" }, table(["Profile", "CPU", "Memory", "Devices", "Nodes"], found.map(cells)));
}

function cells({ profile, mistakes, template, devices, placement }) {
  const href = path`#/profiles/${profile.namespace}/${profile.name}`;
  const tags = (texts, none) =>
    texts.length ? h("div", { class: "tags" }, texts.map((text) => h("code", {}, text))) : h("span", { class: "quiet" }, none);
  return [
    [
      h("div", { class: "tags" },
        h("a", { class: "name", href, "data-key": href }, profile.name),
        h("span", { class: "quiet small" }, profile.namespace),
        mistakes.length > 0 && chip("bad", "Has mistakes"),
        template === "missing" && chip("bad", "Template missing")),
      profile.description && h("p", { class: "quiet small" }, profile.description),
    ],
    profile.cpu ?? "–",
    profile.memory ?? "–",
    tags(devices, "None"),
    tags(placement, "Any"),
  ];
}
