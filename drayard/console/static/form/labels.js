// Inputs that suggest the labels which the cluster's nodes have.

import { fill, h } from "../dom.js";
import { ask } from "../server.js";
import { input } from "./controls.js";

const keys = h("datalist", { id: "label-keys" });
const values = h("datalist", { id: "label-values" });
const options = (texts) => texts.map((value) => h("option", { value }));
let known = new Map();

export function suggestions() {
  ask("/api/page/labels").then((labels) => {
    known = new Map(Object.entries(labels));
    fill(keys, options([...known.keys()]));
  }, () => {}); // The form works without them.
  return [keys, values];
}

export function keyInput(row) {
  return input(row, "key", { list: keys.id, placeholder: "e.g. kubernetes.io/arch" });
}

export function valueInput(row, attributes = {}) {
  const onfocus = () => fill(values, options(known.get(row.key) ?? []));
  return input(row, "value", { list: values.id, onfocus, ...attributes });
}
