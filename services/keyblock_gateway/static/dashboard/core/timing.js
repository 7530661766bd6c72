// Delays, debouncing, and cancellation of superseded requests.

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export function debounce(action, milliseconds) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}

/** Each call of the returned function creates a new signal and aborts the previous one. */
export function createSignalFactory(...parentSignals) {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return AbortSignal.any([...parentSignals, controller.signal]);
  };
}
