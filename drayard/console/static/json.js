// JSON for reading, in colour.

import { h } from "./dom.js";

const STRING = /("(?:[^"\\]|\\.)*":?)/;

export function json(text) {
  const pieces = text.split(STRING);
  const coloured = (piece) => h("span", { class: piece.endsWith(":") ? "key" : "text" }, piece);
  return h("pre", { class: "json" }, pieces.map((piece, index) => (index % 2 ? coloured(piece) : piece)));
}
