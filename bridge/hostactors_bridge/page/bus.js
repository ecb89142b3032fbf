// An event bus between the main world and an isolated world. It uses DOM events, which define no global.
// Their target is `performance`, because `document.open()` removes the listeners of nodes and the window.
//
//   offer    a script for the SDK to run      up       a line for the host
//   open     the relay has connected          down     a line from the host
//   lost     the relay has disconnected       stalled  the host has stopped reading

// Captured at injection, since a site may replace them later.
const { CustomEvent, performance } = globalThis;
const dispatchNativeEvent = performance.dispatchEvent.bind(performance);
const addNativeListener = performance.addEventListener.bind(performance);
export const startTimer = setTimeout.bind(globalThis);
export const stopTimer = clearTimeout.bind(globalThis);

export class Bus {
  #channel;

  /** @param {string} channel */
  constructor(channel) {
    this.#channel = channel;
  }

  /** @param {string} name @param {unknown} [detail] @returns {boolean} whether a listener handled it */
  emitEvent(name, detail) {
    return !dispatchNativeEvent(new CustomEvent(this.#channel + name, { detail, cancelable: true }));
  }

  /** @param {string} name @param {(detail: any, event: Event) => void} listener */
  addListener(name, listener) {
    addNativeListener(this.#channel + name, (/** @type {any} */ event) => listener(event.detail, event));
  }
}
