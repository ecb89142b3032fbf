// Status messages, such as "Saved." or a form's error, describe the outcome of one action in one view.
// All of them expire together on the next activation or edit, and each expires when the route changes.

let currentEpoch = 0;

export function expireStatuses() {
  currentEpoch += 1;
}

/** @template T */
export class TransientStatus {
  /** @type {{ value: T, epoch: number, hash: string } | null} */
  #entry = null;

  /** The last assigned value, or null if it has expired. */
  get value() {
    if (this.#entry?.epoch !== currentEpoch || this.#entry.hash !== location.hash) this.#entry = null;
    return this.#entry?.value ?? null;
  }

  /** @param {T | null} value */
  set value(value) {
    this.#entry = value === null ? null : { value, epoch: currentEpoch, hash: location.hash };
  }
}
