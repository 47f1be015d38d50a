// One profile in full: what it gives, where it fits, and who has it.

import { asLastSeen } from "../address.js";
import { fill, h, path } from "../dom.js";
import { PREFERRED, REQUIRED } from "../form/draft.js";
import { json } from "../json.js";
import { live } from "../live.js";
import { send } from "../server.js";
import { drawer, facts, heading, notice, panel, problem, prose, room, table } from "../widgets.js";

export function profilePage(status, namespace, name) {
  const dialog = confirmation(namespace, name);
  const view = live(() => path`/api/page/profiles/${namespace}/${name}`, (detail) => render(detail, dialog));
  return { title: name, content: [view.element, dialog], refresh: view.refresh };
}

function render({ row: { profile, mistakes, template, devices }, json: text, room: fit, pods }, dialog) {
  const { namespace, name, description } = profile;
  const under = [description, `in namespace ${namespace}`].filter(Boolean).join(" · ");
  return [
    heading(name, { under, crumb: { href: asLastSeen("profiles"), text: "Profiles" } },
      h("a", { class: "button", href: path`#/profiles/${namespace}/${name}/edit`, "data-key": "edit" }, "Edit"),
      h("button", { class: "danger", type: "button", "data-key": "delete", onclick: () => dialog.showModal() }, "Delete")),
    mistakes.length > 0 &&
      notice("bad", h("b", {}, "No pod can have this profile until it is fixed."),
        mistakes.map((mistake) => h("p", {}, h("code", {}, mistake.path), ` ${mistake.message}`))),
    templateNotice(template, profile),
    h("div", { class: "split" },
      h("div", { class: "stack" }, panel("Each pod gets", resources(profile, devices)), placement(profile), drawer("JSON", json(text))),
      h("div", { class: "stack" },
        fit && panel("Where it fits now", room(fit)),
        panel("Pods",
          h("p", { class: "quiet" }, "A pod asks for it with the label ", h("code", {}, `drayard.io/profile: ${name}`)),
          pods.length > 0 && table(["Pod", "Phase", "Node"], pods)))),
  ];
}

function templateNotice(template, { namespace, name }) {
  const called = `ResourceClaimTemplate \`profile-${name}\``;
  if (template === "unknown") return notice("warn", prose(`You may not list templates, so the ${called} is not checked.`));
  return template === "missing" && notice("bad",
    h("b", {}, "No pod can have this profile: its template is missing or out of date."),
    h("p", {}, prose(`To make the ${called}, edit the profile and save it, or run \`drayard profile update ${name} -n ${namespace}\`.`)));
}

function resources(profile, devices) {
  const limited = (request, limit = request) =>
    limit && [request ?? "no request", h("span", { class: "quiet" }, limit === "none" ? ", no limit" : `, at most ${limit}`)];
  const volume = ([name, { size, storageClass, mountPath }]) =>
    [`Volume ${name}`, `${size} of ${storageClass ?? "the default class"}, at ${mountPath ?? `/mnt/${name}`}`];
  const pairs = [
    ["CPU", limited(profile.cpu, profile.cpuLimit)],
    ["Memory", limited(profile.memory, profile.memoryLimit)],
    ["Ephemeral storage", profile.ephemeralStorage],
    ["Devices", devices.length > 0 && h("div", { class: "tags" }, devices.map((text) => h("code", {}, text)))],
    ...Object.entries(profile.volumes ?? {}).map(volume),
  ].filter(([, value]) => value);
  return pairs.length ? facts(pairs) : h("p", { class: "quiet" }, "No resources beyond its own.");
}

function placement({ nodeSelector, nodeAffinity, tolerations }) {
  const section = (title, content) => content && drawer(title, content, { open: true });
  const tolerated = ({ key = "any", operator, value = "", effect = "any", tolerationSeconds: seconds }) =>
    [key, operator === "Exists" ? "any" : value, seconds ? `${effect}, for ${seconds} s` : effect];
  const required = nodeAffinity?.[REQUIRED]?.nodeSelectorTerms ?? [];
  const terms = [
    ...required.map((selectorTerm, index) => term(index ? "or" : "Required", selectorTerm)),
    ...(nodeAffinity?.[PREFERRED] ?? []).map(({ weight, preference }) => term(`Preferred, weight ${weight}`, preference)),
  ];
  return [
    section("Node selector", nodeSelector && table(["Label", "Value"], Object.entries(nodeSelector))),
    section("Node affinity", nodeAffinity && h("ul", { class: "stack" }, terms)),
    section("Tolerations", tolerations && table(["Taint", "Value", "Effect"], tolerations.map(tolerated))),
  ];
}

function term(title, { matchExpressions = [], matchFields = [] }) {
  const requirement = ({ key, operator, values = [] }) =>
    h("li", { class: "tags" }, h("code", {}, key), operator, values.map((value) => h("code", {}, value || '""')));
  return h("li", { class: "term" }, h("h3", {}, title), h("ul", {}, [...matchExpressions, ...matchFields].map(requirement)));
}

function confirmation(namespace, name) {
  const refusal = h("div", { role: "alert" });
  async function remove() {
    try {
      await send(path`/api/v1/namespaces/${namespace}/profiles/${name}`, { method: "DELETE" });
      location.hash = asLastSeen("profiles");
    } catch (error) {
      fill(refusal, problem(error));
    }
  }
  const dialog = h("dialog", { class: "card", "aria-label": `Delete ${name}` },
    h("div", { class: "stack" },
      h("h2", {}, `Delete ${name}?`),
      h("p", { class: "quiet" }, "Pods that have it keep it. New pods that ask for it will be refused."),
      refusal,
      h("div", { class: "row" },
        h("button", { class: "end", type: "button", onclick: () => dialog.close() }, "Keep it"),
        h("button", { class: "danger", type: "button", onclick: remove }, "Delete the profile"))));
  return dialog;
}
