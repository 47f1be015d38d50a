// The frame: which page is open.

import { currentPath, rememberQuery } from "./address.js";
import { fill, h } from "./dom.js";
import { editProfile, newProfile } from "./pages/form.js";
import { networksPage } from "./pages/networks.js";
import { nodePage } from "./pages/node.js";
import { nodesPage } from "./pages/nodes.js";
import { pendingPage } from "./pages/pending.js";
import { profilePage } from "./pages/profile.js";
import { profilesPage } from "./pages/profiles.js";
import { quotasPage } from "./pages/quotas.js";
import { storagePage } from "./pages/storage.js";
import { follow, report } from "./pulse.js";
import { takeToken } from "./server.js";
import { empty } from "./widgets.js";

// A page takes the status and the names in its address, and gives {title, content, refresh?, isChanged?}.
const ROUTES = [
  [/^$/, "nodes", nodesPage],
  [/^nodes\/([^/]+)$/, "nodes", nodePage],
  [/^pools$/, "nodes", nodePage],
  [/^networks$/, "networks", networksPage],
  [/^storage$/, "storage", storagePage],
  [/^quotas$/, "quotas", quotasPage],
  [/^pending$/, "pending", pendingPage],
  [/^profiles$/, "profiles", profilesPage],
  [/^profiles\/new$/, "profiles", newProfile],
  [/^profiles\/([^/]+)\/([^/]+)$/, "profiles", profilePage],
  [/^profiles\/([^/]+)\/([^/]+)\/edit$/, "profiles", editProfile],
];

const main = document.querySelector("main");
let status, page;
// Entries of the history are numbered, so that a move which the user takes back can be undone.
let position = history.state ?? 0;

function open() {
  const address = currentPath();
  const [pattern, section, build] = ROUTES.find(([route]) => route.test(address)) ?? ROUTES[0];
  rememberQuery();
  page = build(status, ...(address.match(pattern) ?? []).slice(1).map(unescaped));
  document.title = `${page.title} · Drayard`;
  fill(main, page.content);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.section === section ? "page" : null;
  }
}

function unescaped(name) {
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}

function onStatus(next) {
  status = next;
  const count = document.querySelector("#pending");
  count.hidden = !status.pending;
  fill(count, status.pending);
  if (page) page.refresh?.();
  else open();
}

function onLocked() {
  if (page?.isChanged?.()) return;
  page = undefined;
  fill(main, empty("This page needs the token of this run", "Open the address that ", h("code", {}, "drayard console"), " printed."));
  report();
}

addEventListener("hashchange", ({ oldURL }) => {
  if (history.state === position) return; // A move has been undone.
  const next = history.state ?? position + 1;
  history.replaceState(next, "");
  const isChanged = page?.isChanged?.();
  if (takeToken(isChanged ? oldURL : "#/")) {
    position = next;
    if (!isChanged) page = undefined;
    return follow();
  }
  if (isChanged && !confirm("Leave this form? Your changes have not been saved.")) return history.go(position - next);
  position = next;
  if (!page) return follow();
  open();
  report();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
// A link to the address that is already open replaces its entry, which loses its number.
addEventListener("click", () => history.state ?? history.replaceState(position, ""), { capture: true });
addEventListener("beforeunload", (event) => page?.isChanged?.() && event.preventDefault());
document.addEventListener("keydown", (event) => {
  const filter = main.querySelector("input[type=search]");
  if (event.key !== "/" || !filter || event.target.matches("input, textarea")) return;
  event.preventDefault();
  filter.focus();
});
document.querySelector("#skip").addEventListener("click", () => main.focus());

history.replaceState(position, "");
takeToken();
follow({ onStatus, onLocked });
