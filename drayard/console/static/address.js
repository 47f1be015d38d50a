// The part of the address after `#/`: a page's path, and after `?` what it is filtered by.

const lastQueries = new Map();

export function currentPath() {
  return location.hash.replace(/^#\/?/, "").split("?")[0];
}

export function query() {
  return new URLSearchParams(location.hash.split("?").slice(1).join("?"));
}

// Changes this entry of the history, so that Back leads to the page before and not through each keystroke.
export function setQuery(name, value) {
  const parameters = query();
  if (value === undefined) parameters.delete(name);
  else parameters.set(name, value);
  history.replaceState(history.state, "", withQuery(currentPath(), parameters));
  rememberQuery();
}

export function rememberQuery() {
  lastQueries.set(currentPath(), query());
}

// The address of a list as it was last seen, for the link that leads back up to it.
export function asLastSeen(path) {
  return withQuery(path, lastQuery(path));
}

export function lastQuery(path) {
  return lastQueries.get(path) ?? new URLSearchParams();
}

function withQuery(path, parameters) {
  return `#/${path}${parameters.size ? `?${parameters}` : ""}`;
}
