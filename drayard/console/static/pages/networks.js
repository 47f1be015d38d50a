// The networks, their pools, and who has which address.

import { h } from "../dom.js";
import { gauge } from "../gauges.js";
import { icon } from "../icons.js";
import { listPage } from "../live.js";
import { chip, empty, holders, prose, rest, title } from "../widgets.js";

export function networksPage() {
  const under = "What pods can join, and who has which address.";
  return listPage({ title: "Networks", under, label: "Filter networks", source: "/api/page/networks" }, render);
}

function render({ networks, matching }, text) {
  if (matching) return [h("div", { class: "cards wide" }, networks.map(card)), rest(networks.length, matching)];
  return text
    ? empty("No network matches", "The filter looks at names, subnets, pods and addresses.")
    : empty("No networks yet", "Create a Network, or list one under ", h("code", {}, "networks"), " in the agents' config.");
}

function card({ name, ready, deleting, traits, ranges, reach, troubles, gauges, holders: held, holder_count: count }) {
  return h("article", { class: "card stack network", "aria-label": name },
    h("div", {},
      h("div", { class: "row" },
        icon("network"),
        title("h2", name),
        ready ? chip("good", "Ready") : chip("bad", deleting ? "Deleting" : "Not ready"),
        h("span", { class: "quiet small end" }, reach)),
      h("p", { class: "quiet small" }, [ranges, ...traits].filter(Boolean).join(" · "))),
    troubles.map((text) => h("p", { class: `trouble small ${ready ? "warn" : "bad"}` }, prose(text))),
    gauges.map(gauge),
    holders(held, name, count));
}
