// Inputs that write into the draft, and show the mistakes that have their path.

import { fill, h } from "../dom.js";
import { prose } from "../widgets.js";

// A path is a function, because a row's changes as its key is typed.
const fields = new WeakMap();
let serial = 0;

export function field(label, control, path, { wide = false } = {}) {
  const id = (control.id = `field-${++serial}`);
  const message = h("p", { class: "mistake small", id: `${id}-mistake` });
  control.setAttribute("aria-describedby", message.id);
  const element = h("div", { class: wide ? "field wide" : "field" },
    h("label", { for: id }, label), control, message);
  const state = { control, message, path, isTouched: Boolean(control.value) };
  control.addEventListener("input", () => (state.isTouched = true));
  fields.set(element, state);
  return element;
}

// A place for the mistakes that are in a whole part, and in none of its fields.
export function slot(path) {
  const message = h("p", { class: "slot mistake small", tabindex: -1 });
  fields.set(message, { control: message, message, path, isTouched: true });
  return message;
}

export function input(object, key, attributes = {}) {
  const oninput = ({ target }) => (object[key] = target.value.trim());
  const plainly = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  // An input would drop the line breaks of a text that was stored with some.
  if (String(object[key]).includes("\n")) return h("textarea", { oninput, ...plainly, ...attributes }, object[key]);
  return h("input", { value: object[key], oninput, ...plainly, ...attributes });
}

// `choices` maps each value to its words.
export function select(object, key, choices, after = () => {}) {
  function oninput({ target }) {
    object[key] = target.value;
    after();
  }
  const option = ([value, text]) => h("option", { value, selected: value === object[key] }, text);
  const stored = object[key] && !Object.hasOwn(choices, object[key]) ? { [object[key]]: object[key] } : {};
  return h("select", { oninput }, Object.entries({ ...choices, ...stored }).map(option));
}

// Items that can be added and removed. `render(item, indexOf)` gives the content of one.
export function list(items, { noun, blank, render, kind = "line" }) {
  const holder = h("div", { class: `list of-${kind}s` });
  const changed = () => holder.dispatchEvent(new Event("input", { bubbles: true }));

  function entry(item) {
    function remove() {
      items.splice(items.indexOf(item), 1);
      element.remove();
      add?.focus();
      changed();
    }
    const element = h("div", { class: kind, role: "group", "aria-label": noun },
      render(item, () => items.indexOf(item)),
      h("button", { class: "remove", type: "button", "aria-label": `Remove this ${noun}`, onclick: remove }, "×"));
    return element;
  }

  function append() {
    items.push(blank());
    holder.insertBefore(entry(items.at(-1)), add).querySelector("input, select").focus();
    changed();
  }

  const add = blank && h("button", { class: "add", type: "button", onclick: append }, `Add ${noun}`);
  fill(holder, items.map(entry), add);
  return holder;
}

// Shows each mistake at its field, if that has been typed in or with `all`. Returns those with no field.
export function markMistakes(form, mistakes, { all }) {
  const states = [...form.querySelectorAll(".field, .slot")].map((element) => fields.get(element));
  const isWithin = (path, outer) => outer && (path === outer || [".", "["].some((next) => path.startsWith(outer + next)));
  const outermostFirst = states.toSorted((a, b) => a.path().length - b.path().length);
  const homeOf = ({ path }) => outermostFirst.findLast((state) => isWithin(path, state.path()));
  const homes = mistakes.map(homeOf);
  for (const state of states) {
    state.isTouched ||= all;
    const own = state.isTouched ? mistakes.filter((_, index) => homes[index] === state) : [];
    const inner = ({ path }) => state.control !== state.message && path.slice(state.path().length).match(/^\.(.+)/)?.[1];
    fill(state.message, prose(own.map((mistake) => [inner(mistake), mistake.message].filter(Boolean).join(": ")).join("\n")));
    state.control.ariaInvalid = own.length ? "true" : null;
  }
  return mistakes.filter((_, index) => !homes[index]);
}
