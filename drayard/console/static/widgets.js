// Small parts that more than one page has.

import { query, setQuery } from "./address.js";
import { h } from "./dom.js";

const MOST_HOLDERS = 6;

export function heading(text, { under, crumb, chips } = {}, ...actions) {
  return h("div", { class: "heading" },
    h("div", {},
      crumb && h("a", { class: "crumb", href: crumb.href, "data-key": "crumb" }, crumb.text),
      h("div", { class: "row" }, title("h1", text), chips),
      under && h("p", { class: "quiet" }, under)),
    h("div", { class: "row" }, actions));
}

export function panel(name, ...content) {
  return h("section", { class: "card stack" }, h("h2", {}, name), content);
}

// A panel that folds.
export function drawer(name, content, { open = false } = {}) {
  return h("details", { class: "card drawer", "data-key": name, open }, h("summary", {}, h("h2", {}, name)), content);
}

export function chip(tone, text) {
  return h("span", { class: `chip ${tone}` }, text);
}

export function notice(tone, ...content) {
  return h("div", { class: `notice ${tone}` }, content);
}

export function empty(name, ...text) {
  return h("div", { class: "empty" }, h("h2", {}, name), h("p", { class: "quiet" }, text));
}

export function problem(error) {
  return notice("bad", prose(sentence(error.message)));
}

// What is typed into it is kept in the address, under `name`.
export function filter(label, name, onchange) {
  function oninput({ target }) {
    setQuery(name, target.value || undefined);
    onchange();
  }
  return h("input", { type: "search", value: query().get(name), placeholder: label, "aria-label": label, oninput });
}

// A name that may be long. It wraps after a separator, and never inside a word.
export function title(tag, text, wrap = (parts) => parts) {
  const parts = text.split(/(?<=[/._])/).map((part, index) => [index > 0 && h("wbr", {}), part]);
  return h(tag, { class: "title", title: text }, wrap(parts));
}

// Who holds a device. All but the first few are folded away.
export function holders(all, key, count = all.length) {
  const list = (some) => h("ul", { class: "holders", "aria-label": "Held by" },
    some.map(({ name, claim, amount, note }) =>
      h("li", { title: claim ? `claim ${claim}` : amount === "reserved" && "Kept for this pod, which is not running" },
        h("span", {}, name, note && h("span", { class: "quiet" }, ` ${note}`)),
        h("span", { class: "amount" }, amount))));
  return [
    all.length > 0 && list(all.slice(0, MOST_HOLDERS)),
    all.length > MOST_HOLDERS &&
      h("details", { "data-key": `${key} holders` },
        h("summary", { class: "quiet small" }, `and ${count - MOST_HOLDERS} more`),
        list(all.slice(MOST_HOLDERS)),
        rest(all.length, count)),
  ];
}

export function rest(shown, matching) {
  return matching > shown && h("p", { class: "quiet small" }, `These are ${shown} of ${matching}. Filter to find the others.`);
}

export function reason({ text, fix }) {
  return h("div", {}, h("p", {}, prose(text)), fix && h("p", { class: "fix" }, prose(fix)));
}

export function age(since) {
  const minutes = Math.floor((Date.now() - Date.parse(since)) / 60_000);
  const [size, unit] = minutes < 120 ? [1, "min"] : minutes < 2880 ? [60, "hours"] : [1440, "days"];
  return h("time", { datetime: since, title: since }, minutes < 1 ? "under a minute" : `${Math.floor(minutes / size)} ${unit}`);
}

export function facts(pairs) {
  return h("dl", { class: "facts" }, pairs.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

// On a narrow screen each row becomes a block, and each cell shows its column's name.
export function table(columns, rows) {
  return h("table", {},
    h("thead", {}, h("tr", {}, columns.map((column) => h("th", { scope: "col" }, column)))),
    h("tbody", {}, rows.map((cells) =>
      h("tr", {}, cells.map((cell, index) => h("td", { "data-column": columns[index] }, h("div", {}, cell)))))));
}

// What stands in the way, on each group of nodes.
export function verdicts(all) {
  return all.length > 0 && h("dl", { class: "verdicts" }, all.map(({ subject, reasons }) =>
    h("div", {},
      h("dt", {}, subject),
      h("dd", {}, reasons.length ? reasons.map(reason) : h("p", { class: "fits" }, "it fits here")))));
}

export function room({ summary, nodes, obstacles, remarks }) {
  const most = nodes[0]?.[1];
  const node = ([name, copies]) =>
    h("li", {},
      h("span", {}, name),
      h("div", { class: "bar" }, h("span", { "--fraction": copies / most })),
      h("b", {}, `×${copies}`));
  return [
    h("p", { class: "lead" }, sentence(summary)),
    nodes.length > 0 && h("ul", { class: "room" }, nodes.map(node)),
    verdicts(obstacles),
    remarks.map((text) => h("p", { class: "quiet small" }, prose(sentence(text)))),
  ];
}

// The server's messages put commands in backquotes.
export function prose(text) {
  const pieces = text.split("`");
  return pieces.length % 2 ? pieces.map((piece, index) => (index % 2 ? h("code", {}, piece) : piece)) : text;
}

export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

export function counted(number, noun) {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}
