// Creating and editing a profile. The server checks it as one types, and says where it would fit.

import { asLastSeen } from "../address.js";
import { fill, h, path } from "../dom.js";
import { conflict, merge } from "../form/conflict.js";
import { markMistakes } from "../form/controls.js";
import { devices } from "../form/devices.js";
import { fromDraft, isSame, toDraft } from "../form/draft.js";
import { suggestions } from "../form/labels.js";
import { sections } from "../form/sections.js";
import { ask, send } from "../server.js";
import { counted, heading, notice, panel, problem, room } from "../widgets.js";
import { listedNamespace } from "./profiles.js";

const TYPING_PAUSE_MS = 200;

export function newProfile(status) {
  const crumb = { href: asLastSeen("profiles"), text: "Profiles" };
  const profile = { namespace: listedNamespace(status), devices: "" };
  const { element, isChanged } = form({ profile, mistakes: [], paired: false }, { isNew: true, back: crumb.href });
  return { title: "New profile", content: [heading("New profile", { crumb }), element], isChanged };
}

export function editProfile(status, namespace, name) {
  const crumb = { href: path`#/profiles/${namespace}/${name}`, text: name };
  const holder = h("div", {});
  let opened;
  read({ namespace, name }).then(
    (stored) => fill(holder, (opened = form(stored, { isNew: false, back: crumb.href })).element),
    (error) => fill(holder, problem(error)),
  );
  return { title: `Edit ${name}`, content: [heading(`Edit ${name}`, { crumb }), holder], isChanged: () => opened?.isChanged() };
}

function read({ namespace, name }) {
  return ask(path`/api/page/profiles/${namespace}/${name}/form`);
}

function form(stored, { isNew, back }) {
  const draft = toDraft(stored.profile);
  const [news, refusal] = [h("div", { role: "alert", tabindex: -1 }), h("div", { role: "alert" })];
  const [fields, fit] = [h("div", { class: "stack" }), h("div", { class: "stack" })];
  const save = h("button", { class: "primary" }, isNew ? "Create profile" : "Save profile");
  const canRename = isNew;
  let claim, timer, isSaved;
  let revision = 0; // An answer to an earlier one is dropped.

  function draw() {
    claim = devices(draft, stored);
    const warning = h("b", {}, "What is stored has mistakes. Saving keeps only what this form shows.");
    fill(fields,
      stored.mistakes.length > 0 && notice("warn", warning, stored.mistakes.map(spelt)),
      sections(draft, claim.content, { isNew: canRename }),
      suggestions());
    oninput();
  }

  function show(mistakes, { all }) {
    const homeless = markMistakes(element, mistakes, { all });
    fill(refusal, homeless.length > 0 && notice("bad", homeless.map(spelt)));
    if (!all) return;
    const first = element.querySelector("[aria-invalid]");
    first?.dispatchEvent(new Event("reveal", { bubbles: true }));
    first?.focus();
  }

  // Resolves to the mistakes that can be found without the API server.
  async function check() {
    const [asked, { profile, mistakes: own }] = [revision, fromDraft(draft)];
    const answer = await ask("/api/page/check", { method: "POST", body: profile });
    if (asked !== revision) return undefined;
    const mistakes = [...own, ...answer.mistakes];
    const waiting = h("p", { class: "quiet" }, `${counted(new Set(mistakes.map((mistake) => mistake.path)).size, "field")} to fill in or fix first.`);
    fill(fit, answer.room && !own.length ? room(answer.room) : waiting);
    claim.show(answer.claim);
    return mistakes;
  }

  function oninput() {
    revision += 1;
    clearTimeout(timer);
    timer = setTimeout(() => check().then((mistakes) => mistakes && show(mistakes, { all: false }), refuse), TYPING_PAUSE_MS);
  }

  function refuse(error) {
    if (error.mistakes?.length) show(error.mistakes, { all: true });
    else fill(refusal, problem(error));
  }

  async function write() {
    const { profile, mistakes } = fromDraft(draft);
    if (mistakes.length) throw { mistakes };
    await send("/api/page/profiles", { method: isNew ? "POST" : "PUT", body: profile });
    isSaved = true;
    if (element.isConnected) location.hash = path`#/profiles/${profile.namespace}/${profile.name}`;
  }

  async function recover(error) {
    if (isNew || ![404, 409].includes(error.status)) {
      refuse(error);
      return check().catch(() => {}); // For the claim and the room, which the save did not wait for.
    }
    const latest = await read(draft).catch((failure) => (failure.status === 404 ? undefined : Promise.reject(failure)));
    if (latest?.profile.resourceVersion === draft.resourceVersion) return refuse(error);
    if (!latest) {
      [isNew, draft.resourceVersion] = [true, ""];
      fill(save, "Create it again");
      return tell(notice("warn", h("b", {}, "Someone has deleted this profile."), " Your edits are still here."));
    }
    const changes = merge(draft, toDraft(stored.profile), toDraft(latest.profile));
    stored = latest;
    if (!changes.length) return submit(); // It was a label or an annotation.
    (function offer() {
      draw();
      tell(conflict(changes, draft, offer));
    })();
  }

  function tell(content) {
    fill(news, content);
    news.focus();
  }

  // Nothing can be typed meanwhile, since it would be neither saved nor kept.
  async function submit() {
    const focused = document.activeElement;
    clearTimeout(timer);
    revision += 1;
    fields.inert = save.ariaDisabled = true;
    const error = await write().catch((failure) => failure);
    fields.inert = save.ariaDisabled = null;
    if (!error) return;
    focused.focus();
    await recover(error).catch(refuse);
  }

  function onsubmit(event) {
    event.preventDefault();
    if (!save.ariaDisabled) submit();
  }

  const element = h("form", { class: "stack", novalidate: true, oninput, onsubmit },
    news,
    h("div", { class: "split" },
      fields,
      h("div", { class: "stack aside" },
        panel("Where it would fit now", fit),
        refusal,
        h("div", { class: "row" }, save, h("a", { class: "button", href: back }, "Cancel")))));
  draw();
  return { element, isChanged: () => !isSaved && !isSame(draft, toDraft(stored.profile)) };
}

function spelt({ path: where, message }) {
  return h("p", {}, where && h("code", {}, where), ` ${message}`);
}
