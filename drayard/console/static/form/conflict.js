// When someone else has saved first: their changes join the draft, and both sides are shown.

import { h } from "../dom.js";
import { notice, table } from "../widgets.js";
import { isSame, NO_SHORT_FORMS } from "./draft.js";

const CONTEXT_LINES = 2;
const lines = (spell) => (rows) => rows.map(spell).join("\n");
const asJson = lines((row) => JSON.stringify(row));
const FIELDS = {
  description: ["Description"],
  cpu: ["CPU"],
  cpuLimit: ["CPU limit"],
  memory: ["Memory"],
  memoryLimit: ["Memory limit"],
  ephemeralStorage: ["Ephemeral storage"],
  selector: ["Node selector", lines(({ key, value }) => `${key}=${value}`)],
  required: ["Required terms", asJson],
  preferred: ["Preferred terms", asJson],
  tolerations: ["Tolerations", asJson],
  devices: ["Devices"],
  volumes: ["Volumes", lines(({ key, ...volume }) => `${key}: ${Object.values(volume).filter(Boolean).join(", ")}`)],
};

// Takes their change of each field that `draft` has left as it was in `base`. Returns all their changes.
export function merge(draft, base, theirs) {
  draft.resourceVersion = theirs.resourceVersion;
  const changed = Object.keys(FIELDS).filter((key) => !isSame(theirs[key], base[key]));
  return changed.map((key) => {
    if (isSame(draft[key], base[key])) draft[key] = structuredClone(theirs[key]);
    return { key, before: base[key], after: theirs[key] };
  });
}

// Two long texts from just before the first line that differs to just after the last.
function whereTheyDiffer(texts) {
  const [first, second] = texts.map((text) => text.split("\n"));
  const alike = (a, b) => Math.max(0, a.findIndex((line, index) => line !== b[index]) - CONTEXT_LINES);
  const head = alike(first, second);
  const tail = alike(first.slice(head).reverse(), second.slice(head).reverse());
  return [first, second].map((all) => [...(head ? ["…"] : []), ...all.slice(head, all.length - tail), ...(tail ? ["…"] : [])].join("\n"));
}

// `onTaken` is called once the user has chosen one of their values over their own.
export function conflict(changes, draft, onTaken) {
  function row({ key, before, after }) {
    const [label, spell = String] = FIELDS[key];
    const shown = (text) => (text ? h("pre", { class: "value" }, text) : h("span", { class: "quiet" }, "nothing"));
    // The short forms are edits to whichever claim the form has.
    const hasShortForms = key === "devices" && !isSame(draft.shortForms, NO_SHORT_FORMS);
    function onclick() {
      draft[key] = structuredClone(after);
      if (hasShortForms) draft.shortForms = { ...NO_SHORT_FORMS };
      onTaken();
    }
    const isTheirs = isSame(draft[key], after);
    const outcome = isTheirs && !hasShortForms
      ? "Theirs"
      : h("div", { class: "row" }, h("b", {}, isTheirs ? "Theirs, with your edits" : "Yours"), h("button", { type: "button", onclick }, "Use theirs"));
    return [label, ...whereTheyDiffer([before, after].map((value) => (isSame(value, "") ? "" : spell(value)))).map(shown), outcome];
  }
  return notice("warn",
    h("div", { class: "stack" },
      h("p", {}, h("b", {}, "Someone else has changed this profile, so yours is not saved yet."), " Your edits are still here. Look at theirs, and save again."),
      table(["Field", "It was", "They saved", "The form has"], changes.map(row))));
}
