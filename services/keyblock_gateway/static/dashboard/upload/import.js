// An import from this browser: it opens a job, uploads parts concurrently, seals the job and polls it.

import { isFinished, watchJob } from "../components/job-card.js";
import { getCollectionPath, getJobPath, sendForm, sendRequest } from "../core/api.js";
import { createSignalFactory, sleep } from "../core/timing.js";
import { classifyEntries, splitIntoParts } from "./parts.js";
import { attachSidecars, readSidecarTime } from "./takeout.js";

const CONCURRENT_UPLOAD_COUNT = 3;
const MAX_QUEUED_FILE_COUNT = 2000;
const RETRY_DELAYS_SECONDS = [1, 2, 4, 8, 15];

const warnOnLeaving = (event) => event.preventDefault();
const sumBy = (items, getValue) => items.reduce((total, item) => total + getValue(item), 0);

/** An import dispatches "change" on every state change. It outlives the page that started it. */
export class Import extends EventTarget {
  job = null;
  error = null;
  isSealed = false;
  #parts;
  #controller;
  #createWatchSignal = createSignalFactory();

  constructor(collection, entries, options) {
    super();
    Object.assign(this, { collection, options });
    this.#parts = splitIntoParts(attachSidecars(entries));
  }

  get isFinished() {
    return Boolean(this.job && isFinished(this.job));
  }

  get canRetry() {
    return this.isFinished ? this.job.can_retry || !this.isSealed : Boolean(this.error);
  }

  get bytes() {
    return {
      sent: sumBy(this.#parts, (part) => part.sent * part.bytes),
      total: sumBy(this.#parts, (part) => part.bytes),
    };
  }

  /** The number of files that the server has not yet accepted. */
  get unsentFileCount() {
    return sumBy(this.#parts, (part) => (part.isAccepted ? 0 : part.entries.length));
  }

  /** Starts or resumes the import. Parts that the server has accepted are not sent again. */
  async run() {
    const controller = (this.#controller = new AbortController());
    const { signal } = controller;
    addEventListener("beforeunload", warnOnLeaving, { signal });
    this.#updateState({ error: null });
    try {
      this.#updateState({ job: await this.#openJob() });
      this.#startWatching();
      const pendingParts = this.#parts.filter((part) => !part.isAccepted);
      await Promise.all(
        Array.from({ length: CONCURRENT_UPLOAD_COUNT }, () => this.#sendParts(pendingParts, signal)),
      );
      await sendRequest("POST", getJobPath(this.job.id, "/seal"), {}, signal);
      this.#updateState({ isSealed: true });
    } catch (error) {
      if (!signal.aborted) this.#updateState({ error });
    }
    controller.abort();
  }

  async cancel() {
    this.#controller.abort();
    this.#updateState({ job: await sendRequest("POST", getJobPath(this.job.id, "/cancel")), error: null });
    this.#startWatching();
  }

  #updateState(values) {
    Object.assign(this, values);
    this.dispatchEvent(new Event("change"));
  }

  /** A job that finished before it was sealed accepts no more parts, so the files go to a new one. */
  async #openJob() {
    if (this.isFinished && this.isSealed) return sendRequest("POST", getJobPath(this.job.id, "/retry"));
    if (this.job && !this.isFinished) return this.job;
    this.#parts = splitIntoParts(this.#parts.flatMap((part) => part.entries));
    return sendRequest("POST", getCollectionPath(this.collection, "/imports"), this.options);
  }

  #startWatching() {
    const signal = this.#createWatchSignal();
    watchJob(this.job, signal, (job) => this.#updateState({ job })).catch(
      (error) => signal.aborted || this.#updateState({ error }),
    );
  }

  async #sendParts(pendingParts, signal) {
    for (let part; (part = pendingParts.shift());) {
      // Backpressure: uploading far ahead of the workers would fill the store with queued files.
      while (this.job.total - this.job.done > MAX_QUEUED_FILE_COUNT && !this.isFinished && !signal.aborted)
        await sleep(300);
      for (let attempt = 0; !part.isAccepted; attempt++) {
        await this.#sendPart(part, signal).catch((error) => {
          if (!error.isTransient || attempt === RETRY_DELAYS_SECONDS.length) throw error;
          return sleep(RETRY_DELAYS_SECONDS[attempt] * 1000);
        });
      }
    }
  }

  async #sendPart(part, signal) {
    // The entries are classified once, so that a retry with the same label contains the same files.
    part.classified ??= await classifyEntries(part.entries, this.job.id, signal);
    const { entriesToSend, unchanged, rejected } = part.classified;
    const names = entriesToSend.map(({ name }) => name);
    const taken = await Promise.all(entriesToSend.map(readSidecarTime));
    const fields = { part: part.label, names, taken, unchanged, rejected };
    const onProgress = (fraction) => {
      part.sent = fraction;
      this.#updateState();
    };
    const job = await sendForm(getJobPath(this.job.id, "/parts"), fields, entriesToSend, {
      signal,
      onProgress,
    });
    Object.assign(part, { isAccepted: true, sent: 1, classified: null });
    this.#updateState(job.total > this.job.total ? { job } : {});
  }
}
