// A line drawing for each family of device.

const SVG = "http://www.w3.org/2000/svg";
const DRAWINGS = {
  gpu: "M6 6h12v12H6zM10 10h4v4h-4zM10 3v3M14 3v3M10 18v3M14 18v3M3 10h3M3 14h3M18 10h3M18 14h3",
  network: "M4 5h16v11h-4v3H8v-3H4zM8 5v4M12 5v4M16 5v4",
  storage: "M5 6a7 3 0 0 0 14 0A7 3 0 0 0 5 6v12a7 3 0 0 0 14 0V6M5 12a7 3 0 0 0 14 0",
  other: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
};

export function icon(family) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("class", "icon");
  svg.ariaHidden = "true";
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", DRAWINGS[family]);
  return svg;
}
