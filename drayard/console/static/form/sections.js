// The form's fields, in their panels.

import { h } from "../dom.js";
import { panel } from "../widgets.js";
import { affinity } from "./affinity.js";
import { field, input, list, select, slot } from "./controls.js";
import { keyInput, valueInput } from "./labels.js";

const MATCHES = { Equal: "Equal", Exists: "Exists" };
const EFFECTS = { "": "Any", NoSchedule: "NoSchedule", PreferNoSchedule: "PreferNoSchedule", NoExecute: "NoExecute" };

export function sections(draft, devices, { isNew }) {
  const text = (label, key, attributes) => field(label, input(draft, key, attributes), () => key);
  const whole = (key) => slot(() => key);
  const line = (...fields) => h("div", { class: "line" }, fields);
  return [
    panel("Profile",
      line(text("Name", "name", { placeholder: "e.g. gpu-small", disabled: !isNew }), text("Namespace", "namespace", { disabled: !isNew })),
      text("Description", "description")),
    panel("Resources",
      line(
        text("CPU", "cpu", { placeholder: "e.g. 500m" }),
        text("Memory", "memory", { placeholder: "e.g. 4Gi" }),
        text("Ephemeral storage", "ephemeralStorage")),
      line(
        text("CPU limit", "cpuLimit", { placeholder: "the request" }),
        text("Memory limit", "memoryLimit", { placeholder: "the request" }),
        h("p", { class: "quiet small" }, "A limit of ", h("code", {}, "none"), " sets none."))),
    panel("Node selector", list(draft.selector, { noun: "label", blank: () => ({ key: "", value: "" }), render: label }), whole("nodeSelector")),
    panel("Node affinity", affinity(draft), whole("nodeAffinity")),
    panel("Tolerations", list(draft.tolerations, { noun: "toleration", blank: () => ({ key: "" }), render: toleration }), whole("tolerations")),
    panel("Devices", devices),
    panel("Volumes from a StorageClass", list(draft.volumes, { noun: "volume", blank: () => ({ key: "" }), render: volume }), whole("volumes")),
  ];
}

function label(row) {
  const path = () => `nodeSelector[${row.key}]`;
  return [field("Label", keyInput(row), () => `${path()}.key`, { wide: true }), field("Value", valueInput(row), path)];
}

function toleration(row, index) {
  const at = (key) => () => `tolerations[${index()}].${key}`;
  return [
    field("Taint", input(row, "key", { placeholder: "e.g. nvidia.com/gpu" }), at("key"), { wide: true }),
    field("Operator", select(row, "operator", MATCHES), at("operator")),
    field("Value", input(row, "value"), at("value")),
    field("Effect", select(row, "effect", EFFECTS), at("effect"), { wide: true }),
    field("Seconds", input(row, "tolerationSeconds", { placeholder: "for ever", inputmode: "numeric" }), at("tolerationSeconds")),
  ];
}

function volume(row) {
  const text = (title, key, placeholder) => field(title, input(row, key, { placeholder }), () => `volumes[${row.key}].${key}`);
  return [
    text("Volume name", "key", "e.g. cache"),
    text("Size", "size", "e.g. 10Gi"),
    text("StorageClass", "storageClass", "the default"),
    text("Mount path", "mountPath", "/mnt/NAME"),
  ];
}
