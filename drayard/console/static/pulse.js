// Whether what the page shows is current. It is Live only while every link keeps proving itself.

import { fill, refill } from "./dom.js";
import { changes, onNewToken } from "./server.js";
import { notice, prose, sentence } from "./widgets.js";

const SILENCE_MS = 10_000;
const RETRY_MS = 2000;
const OUTAGES = {
  hung: ["Stale", "The console has stopped answering, so this may be out of date."],
  ended: ["Offline", "The console has ended, so this may be out of date."],
  locked: ["Locked", "This page needs the token of this run. Open the address that `drayard console` printed."],
  asleep: ["Connecting"],
};

let listeners, connection, status;
let outage = "asleep";

// Calls `onStatus` with each status that the console sends, and `onLocked` if it refuses the token.
export function follow(given = listeners) {
  listeners = given;
  connection?.abort();
  connection = new AbortController();
  keepListening(connection.signal);
}

async function keepListening(stopped) {
  while (!stopped.aborted) {
    const ending = await listen(stopped);
    if (stopped.aborted) return;
    outage = ending;
    report();
    if (outage === "locked") return listeners.onLocked();
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

async function listen(stopped) {
  const silence = new AbortController();
  const wind = () => setTimeout(() => silence.abort(), SILENCE_MS);
  let timer = wind();
  try {
    for await (status of changes(AbortSignal.any([stopped, silence.signal]))) {
      clearTimeout(timer);
      timer = wind();
      outage = undefined;
      listeners.onStatus(status);
      report();
    }
  } catch (error) {
    if (error.status === 401) return "locked";
  }
  clearTimeout(timer);
  return silence.signal.aborted ? "hung" : "ended";
}

function condition() {
  if (outage) return OUTAGES[outage];
  if (status.stale) return ["Stale", `This may be out of date: ${status.stale}`];
  if (document.querySelector("main [data-late]")) return ["Stale", "The console is slow to answer, so this may be out of date."];
  return ["Live"];
}

export function report() {
  const [state, cause] = condition();
  const pulse = document.querySelector("#pulse");
  if (pulse.textContent !== state) fill(pulse, state);
  pulse.className = document.body.dataset.pulse = state.toLowerCase();

  const holder = document.querySelector("#notices");
  const isTold = outage === "locked" && !document.querySelector("main form");
  const notices = [
    ...(cause && !isTold ? [notice("bad", prose(cause))] : []),
    ...(outage === "locked" ? [] : (status?.remarks ?? [])).map((text) => notice("warn", prose(sentence(text)))),
  ];
  // A screen reader would repeat them at each refill.
  if (holder.textContent !== notices.map((shown) => shown.textContent).join("")) refill(holder, notices);
}

// A browser allows six connections to a host, so a tab that nobody sees gives its own up.
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) return follow();
  connection.abort();
  outage = "asleep";
  report();
});
onNewToken(() => document.hidden || follow());
