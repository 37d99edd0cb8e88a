// The user's work: plain data, from which every request is built. It outlasts a reload.

const KEY = `steadfit ${location.pathname}`;
let listener = () => {};

export let work = JSON.parse(sessionStorage.getItem(KEY));

export function newWork(source, changes = {}) {
  return {
    tab: "data",
    ...changes,
    source: { reading: {}, ...source },
    formula: { text: "", parameters: {}, left_out: [], ...changes.formula },
    look: { ...changes.look },
    predict: { dropped: [], ...changes.predict },
    cluster: { dropped: [], ...changes.cluster },
    // By tab: the request that was last run, and the table that its model is applied to.
    started: { ...changes.started },
    applied: { ...changes.applied },
  };
}

export function replaceWork(other) {
  work = other;
  changed();
}

/** Call after each change to `work`. */
export function changed() {
  refresh();
  sessionStorage.setItem(KEY, JSON.stringify(work));
}

export function refresh() {
  listener();
}

export function onRefresh(call) {
  listener = call;
}
