// Talking to the console's server, under this run's token.

const TOKEN = "drayard-token";
const PATIENCE_MS = 90_000;

// Each tab has its own. Storage, where a reload or a new tab looks, only gets one that has worked.
let token = localStorage.getItem(TOKEN);

export class Refusal extends Error {
  constructor(status, body) {
    super(body.error);
    this.status = status;
    this.mistakes = body.mistakes ?? [];
  }
}

// Takes the token out of the address, if it has one, and leaves `instead` there.
export function takeToken(instead = "#/") {
  const given = location.hash.match(/^#token=(\w*)$/)?.[1];
  if (given === undefined) return false;
  token = given;
  history.replaceState(history.state, "", instead);
  return true;
}

// Another tab has found a token that works.
export function onNewToken(listener) {
  addEventListener("storage", ({ key, newValue }) => {
    if (key !== TOKEN || !newValue) return;
    token = newValue;
    listener();
  });
}

const silence = () => new Refusal(0, { error: "The console does not answer. Is it still running?" });

export async function send(path, { method = "GET", body, signal = AbortSignal.timeout(PATIENCE_MS) } = {}) {
  const headers = { Authorization: `Bearer ${token}` };
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) }).catch(() => {
    throw silence();
  });
  if (response.ok) return response;
  if (response.status === 401) throw new Refusal(401, { error: "This page lacks the token of this run." });
  const unreadable = { error: `The console answered ${response.status}.` };
  throw new Refusal(response.status, await response.json().catch(() => unreadable));
}

export async function ask(path, options) {
  return (await send(path, options)).json().catch(() => {
    throw silence();
  });
}

// Yields the cluster's status whenever it changes, and every few seconds, until the connection ends.
export async function* changes(signal) {
  const used = token;
  const response = await send("/api/page/changes", { signal });
  localStorage.setItem(TOKEN, used);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    if (lines.length) yield JSON.parse(lines.at(-1));
  }
}
