// Speaking to the server. Addresses are relative, and so carry the page's token.

import { refresh } from "./store.js";

const PAGE = crypto.randomUUID();
const GONE = "Steadfit has stopped. Start it again with: steadfit app";

async function call(address, options) {
  const response = await fetch(`api/${address}`, options).catch(() => {
    throw new Error(GONE);
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

const get = async (address) => (await call(address)).json();
const post = (address, body) => call(address, { method: "POST", body });

export const opening = await get("opening");

async function send(address, file) {
  if (file.size > opening.max_upload) {
    const limit = `${opening.max_upload / 2 ** 20} MB`;
    throw new Error(
      `${file.name} is larger than the app's limit of ${limit}. The command has no such limit.`,
    );
  }
  return (await post(address, file)).json();
}

export const addTable = async (file) => ({ ...(await send("tables", file)), name: file.name, reading: {} });
export const openWork = (file) => send("work/open", file);
export const packWork = async (state, tables) =>
  (await post("work/save", JSON.stringify({ state, tables }))).blob();

const isPending = (report) => report.state === "waiting" || report.state === "running";

/** Each report of a job, up to the one that ends it. */
async function* reports(slot, worker, request) {
  const body = JSON.stringify({ slot: `${PAGE} ${slot}`, worker, request });
  try {
    let report = { state: "cancelled" };
    do {
      // Whoever still listens wants the answer, even if another page has cancelled the same job.
      const asked = report.state === "cancelled" ? post("jobs", body) : call(`jobs/${report.key}`);
      report = await (await asked).json();
      yield report.state === "cancelled" ? { state: "waiting" } : report;
    } while (isPending(report) || report.state === "cancelled");
  } catch (error) {
    yield { state: "failed", error: { parts: [error.message] } };
  }
}

/** A place on the page that shows the answer to its newest request, and never an older one's. */
export class Slot {
  #asked = "null";
  #turn = 0;
  /** The newest request's report, and the last one that ended, which stands in meanwhile. */
  report = {};
  settled = {};

  constructor(name) {
    this.name = name;
  }

  get busy() {
    return isPending(this.report);
  }

  get result() {
    return this.report.result;
  }

  /** Asking the same again does nothing. With no request, the job in hand is cancelled. */
  ask(worker, request) {
    const asked = JSON.stringify(request ?? null);
    if (asked === this.#asked) return;
    if (!request) this.#cancel(this.report);
    this.#asked = asked;
    this.#turn += 1;
    this.since = Date.now();
    this.report = request ? { state: "waiting" } : (this.settled = {});
    if (request) this.#follow(this.#turn, worker, JSON.parse(asked));
  }

  async #follow(turn, worker, request) {
    for await (const report of reports(this.name, worker, request)) {
      if (turn !== this.#turn) return this.#asked === "null" && this.#cancel(report);
      this.report = report;
      if (!this.busy) this.settled = report;
      refresh();
    }
  }

  #cancel(report) {
    if (report.key && isPending(report)) call(`jobs/${report.key}`, { method: "DELETE" }).catch(() => {});
  }
}

export const fileAddress = (report) => `api/jobs/${report.key}/file`;

/** Run a job to its end, and give the file that it wrote. `show` gets what else the job returned. */
export async function makeFile(worker, request, show) {
  let last;
  for await (last of reports(crypto.randomUUID(), worker, request));
  if (last.error) throw new Error(last.error.parts.map((part) => part.text ?? part).join(""));
  show?.(last.result);
  return (await call(`jobs/${last.key}/file`)).blob();
}
