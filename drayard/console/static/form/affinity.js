// The builder for required and preferred terms.

import { fill, h } from "../dom.js";
import { field, input, list, select, slot } from "./controls.js";
import { PREFERRED, REQUIRED } from "./draft.js";
import { keyInput, valueInput } from "./labels.js";

const OPERATORS = {
  In: "In: is one of",
  NotIn: "NotIn: is none of",
  Exists: "Exists: is set",
  DoesNotExist: "DoesNotExist: is not set",
  Gt: "Gt: is more than",
  Lt: "Lt: is less than",
};
const EMPTY = '""'; // A label may have an empty value.
const blankExpression = () => ({ key: "", operator: "In", values: [] });
const blankTerm = () => ({ matchExpressions: [blankExpression()] });

export function affinity({ required, preferred }) {
  const mustMatch = list(required, {
    noun: "required term",
    kind: "term",
    blank: blankTerm,
    render: (entry, index) => term(entry, () => `nodeAffinity.${REQUIRED}.nodeSelectorTerms[${index()}]`),
  });
  const mayMatch = list(preferred, {
    noun: "preferred term",
    kind: "term",
    blank: () => ({ weight: 50, preference: blankTerm() }),
    render(weighted, index) {
      const path = () => `nodeAffinity.${PREFERRED}[${index()}]`;
      return [term(weighted.preference, () => `${path()}.preference`), weight(weighted, path)];
    },
  });
  return tabs([
    ["Required", required, "The node must match one of these terms, and every expression in it.", mustMatch],
    ["Preferred", preferred, "The scheduler favours a node by the weights of the terms that it matches.", mayMatch],
  ]);
}

function term(selectorTerm, path) {
  const rows = (part, blank) =>
    list((selectorTerm[part] ??= []), {
      noun: "expression",
      blank,
      render: (row, index) => expression(row, () => `${path()}.${part}[${index()}]`),
    });
  return [selectorTerm.matchFields?.length > 0 && rows("matchFields"), rows("matchExpressions", blankExpression), slot(path)];
}

function expression(row, path) {
  const values = valueInput(row, { value: row.values?.map((text) => text || EMPTY).join(", "), placeholder: "with commas", oninput: read });
  function read() {
    values.disabled = ["Exists", "DoesNotExist"].includes(row.operator);
    row.values = values.disabled ? [] : values.value.split(/[\s,]+/).filter(Boolean).map((text) => (text === EMPTY ? "" : text));
  }
  if (!row.values?.length) read();
  return [
    field("Label", keyInput(row), () => `${path()}.key`, { wide: true }),
    field("Operator", select(row, "operator", OPERATORS, read), () => `${path()}.operator`),
    field("Values", values, () => `${path()}.values`),
  ];
}

function weight(weighted, path) {
  const shown = h("b", { "aria-hidden": "true" }, weighted.weight);
  const slider = input(weighted, "weight", { type: "range", min: 1, max: 100 });
  slider.addEventListener("input", () => fill(shown, slider.value));
  return h("div", { class: "weight" }, field("Weight", slider, () => `${path()}.weight`), shown);
}

function tabs(parts) {
  const panels = parts.map(([name, , help, content]) =>
    h("div", { class: "stack", role: "tabpanel", "aria-label": name }, h("p", { class: "quiet small" }, help), content));
  const buttons = parts.map((_, index) => h("button", { type: "button", role: "tab", onclick: () => choose(index) }));

  function choose(chosen) {
    buttons.forEach((button, index) => {
      button.ariaSelected = String(index === chosen);
      button.tabIndex = index === chosen ? 0 : -1;
      panels[index].hidden = index !== chosen;
    });
  }

  function onkeydown({ key, target }) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!step) return;
    const next = buttons.at((buttons.indexOf(target) + step) % buttons.length);
    next.click();
    next.focus();
  }

  function count() {
    parts.forEach(([name, items], index) =>
      fill(buttons[index], name, items.length > 0 && h("span", { class: "count" }, items.length)));
  }

  // The form sends `reveal` from a field that it is about to focus.
  panels.forEach((panel, index) => panel.addEventListener("reveal", () => choose(index)));
  choose(0);
  count();
  return h("div", { class: "stack", oninput: count }, h("div", { role: "tablist", onkeydown }, buttons), panels);
}
