// Pods that have not started, and what stands in each one's way.

import { h } from "../dom.js";
import { listPage } from "../live.js";
import { age, chip, empty, prose, sentence, title, verdicts } from "../widgets.js";

const STATES = {
  blocked: ["warn", "Blocked"],
  unsure: ["warn", "Unsure"],
  fits: ["good", "Fits"],
  starting: ["free", "Starting"],
  late: ["warn", "Not started"],
  stuck: ["bad", "Stuck"],
};

export function pendingPage() {
  const under = "What stands in the way on each node, and what would fix it.";
  return listPage({ title: "Pending pods", under, label: "Filter pods", source: "/api/page/pending", pace: 2000 }, render);
}

function render({ pods, matching }, text) {
  if (!matching) {
    return text
      ? empty("No pending pod matches", "The filter looks at names, nodes, claims, device classes and selectors.")
      : empty("Nothing is waiting", "A pod that cannot start shows up here, with the reason.");
  }
  const rest = `These are the ${pods.length} oldest of ${matching}. Filter to find the others.`;
  return [pods.map(card), matching > pods.length && h("p", { class: "quiet" }, rest)];
}

function card({ pod, since, state, summary, verdicts: lines, remarks, scheduler }) {
  return h("article", { class: "card stack", "aria-label": pod },
    h("div", {},
      h("div", { class: "row" },
        title("h2", pod),
        chip(...(STATES[state] ?? ["free", state])),
        since && h("span", { class: "quiet small end" }, "waiting for ", age(since))),
      h("p", { class: "quiet" }, sentence(summary))),
    verdicts(lines),
    remarks.map((text) => h("p", { class: "quiet small" }, prose(sentence(text)))),
    scheduler &&
      h("details", { class: "quiet small", "data-key": pod },
        h("summary", {}, "What the scheduler said"),
        h("p", {}, scheduler)));
}
