// Small things that outlast a reload: drafts, options, and which version is shown.
// Each tab has its own, and a new tab starts with the latest.

// Servers behind one proxy differ only in their paths.
export const SITE = `warmlm:${location.pathname}`;

const VERSION = 1;
const own = new Map();

const keyOf = (name) => `${SITE}:${VERSION}:${name}`;

// A browser may forbid a storage or have it full, and what is there may be damaged.
function attempt(action) {
  try {
    return action();
  } catch {
    return null;
  }
}

const read = (storage, name) => attempt(() => JSON.parse(window[storage].getItem(keyOf(name))));

function write(storage, name, value) {
  return attempt(() => {
    // If there is no room for the new value, an older one must not come back in its place.
    window[storage].removeItem(keyOf(name));
    window[storage].setItem(keyOf(name), JSON.stringify(value));
    return true;
  });
}

export const recallInTab = (name) => own.get(name) ?? read("sessionStorage", name);

export function rememberInTab(name, value) {
  own.set(name, value);
  return write("sessionStorage", name, value);
}

// Once read, it is this tab's own: what another tab types must not change what this one sends.
export function recall(name) {
  if (!own.has(name)) own.set(name, recallInTab(name) ?? read("localStorage", name) ?? false);
  return own.get(name);
}

// Returns whether it will outlast a reload.
export const remember = (name, value) => [rememberInTab(name, value), write("localStorage", name, value)].some(Boolean);

// What another tab has put there since is left to it.
export function forget(name) {
  const isOurs = JSON.stringify(recall(name)) === JSON.stringify(read("localStorage", name));
  if (isOurs) attempt(() => localStorage.removeItem(keyOf(name)));
  rememberInTab(name, false);
}
