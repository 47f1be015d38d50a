// Talking to the console's server, under this run's token.

const TOKEN = "drayard-token";

export class Refusal extends Error {
  constructor(status, body) {
    super(body.error);
    this.status = status;
    this.mistakes = body.mistakes ?? [];
  }
}

// Moves the token from the address to this origin's storage, where a reload or a new tab finds it.
export function takeToken() {
  const token = location.hash.match(/^#token=(\w+)$/)?.[1];
  if (!token) return false;
  localStorage.setItem(TOKEN, token);
  history.replaceState(null, "", "#/");
  return true;
}

export async function send(path, { method = "GET", body, signal } = {}) {
  const headers = { Authorization: `Bearer ${localStorage.getItem(TOKEN)}` };
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) }).catch(() => {
    throw new Refusal(0, { error: "The console does not answer. Is it still running?" });
  });
  if (response.ok) return response;
  const unreadable = { error: `The console answered ${response.status}.` };
  throw new Refusal(response.status, await response.json().catch(() => unreadable));
}

export async function ask(path, options) {
  return (await send(path, options)).json();
}

// Yields the cluster's status whenever it changes, until the connection ends.
export async function* changes(signal) {
  const response = await send("/api/page/changes", { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    if (lines.length) yield JSON.parse(lines.at(-1));
  }
}
