// A profile's devices: a claim's JSON, and the short forms of `drayard claim`, which are edits to it.
// The server applies them at each check and at the save, so a save never waits for this module.

import { fill, h } from "../dom.js";
import { field, input } from "./controls.js";

const SHORT_FORMS = {
  gpu: ["GPUs", "e.g. 2"],
  nic: ["NIC", "e.g. bandwidth=10G"],
  volume: ["Scratch volume", "e.g. size=9Gi,mount=/data"],
  dataset: ["Dataset", "e.g. llama,mount=/model"],
};

// `show` takes the claim that the server made of the draft as it is now.
export function devices(draft, { paired }) {
  const forms = draft.shortForms;
  const inputs = Object.entries(SHORT_FORMS).map(([kind, [, placeholder]]) => [kind, input(forms, kind, { placeholder })]);
  const aligned = h("input", { type: "checkbox", checked: forms.aligned ?? paired, oninput: () => (forms.aligned = aligned.checked) });
  const text = h("textarea", { rows: 3, spellcheck: "false", oninput: takeOver }, draft.devices);
  const requests = h("div", { class: "tags" });
  let applied = {};

  // From here on the text is the user's, and the short forms that it already holds are done with.
  function takeOver() {
    draft.devices = text.value;
    for (const [kind, control] of inputs) {
      if (forms[kind] === applied[kind]) forms[kind] = control.value = "";
    }
    if (forms.aligned === applied.aligned) forms.aligned = null;
    applied = {};
  }

  function show(claim) {
    fill(requests, claim?.requests.map((request) => h("code", {}, request)));
    if (!claim) return;
    applied = { ...forms };
    if (text.value !== claim.text) text.value = claim.text;
    aligned.checked = claim.paired;
    for (const [kind, control] of inputs) {
      const [first, ...others] = claim.replaced[kind];
      control.placeholder = first ? `now ${first}${others.length ? ` and ${others.length} more` : ""}` : SHORT_FORMS[kind][1];
    }
  }

  const short = ([kind, control]) => field(SHORT_FORMS[kind][0], control, () => `shortForms.${kind}`);
  const pair = field("Pair each GPU with its nearest NIC or volume", aligned, () => "shortForms.aligned");
  pair.classList.add("tick");
  const content = [
    h("p", { class: "quiet small" },
      "Short forms, as in ", h("code", {}, "drayard claim"), ". Each sets the first device of its kind and leaves the rest alone; ",
      h("code", {}, "none"), " removes it."),
    h("div", { class: "line" }, inputs.slice(0, 2).map(short)),
    h("div", { class: "line" }, inputs.slice(2).map(short)),
    pair,
    requests,
    field("The claim's spec.devices, as JSON", text, () => "devices"),
  ];
  return { content, show };
}
