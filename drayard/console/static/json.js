// JSON for reading, in colour.

import { h } from "./dom.js";

const STRING = /("(?:[^"\\]|\\.)*":?)/;

export function json(value) {
  const pieces = JSON.stringify(value, null, 2).split(STRING);
  const coloured = (piece) => h("span", { class: piece.endsWith(":") ? "key" : "text" }, piece);
  return h("pre", { class: "json" }, pieces.map((piece, index) => (index % 2 ? coloured(piece) : piece)));
}
