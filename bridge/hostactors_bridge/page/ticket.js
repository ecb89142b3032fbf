// The ticket that resumes an execution after its single permitted reload.
//
// It remains in sessionStorage until it is used or expires, so it survives an intermediate page such as a
// challenge. A duplicated tab gets a copy, and the host accepts only the first one presented.

const { now } = Date;

export class Ticket {
  #storageKey;
  #lifetimeMs;

  /** @param {string} storageKey @param {number} lifetimeMs */
  constructor(storageKey, lifetimeMs) {
    this.#storageKey = storageKey;
    this.#lifetimeMs = lifetimeMs;
  }

  /** Stores `ticket`. Throws if the page may not use storage. @param {string} ticket */
  saveTicket(ticket) {
    sessionStorage.setItem(this.#storageKey, `${now() + this.#lifetimeMs} ${ticket}`);
  }

  /** @returns {string} empty if there is none */
  readTicket() {
    const [expiry, ticket = ""] = getStorage()?.getItem(this.#storageKey)?.split(" ") ?? [];
    if (Number(expiry) > now()) return ticket;
    if (ticket) this.discardTicket();
    return "";
  }

  discardTicket() {
    getStorage()?.removeItem(this.#storageKey);
  }
}

function getStorage() {
  try {
    return sessionStorage;
  } catch {
    return null;
  }
}
