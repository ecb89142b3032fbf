// Displays the service worker's state and accepts a pairing code.

const REFRESH_INTERVAL_MS = 1_000;
const PAIRING_INSTRUCTIONS = "Run “hostactors extension” in a terminal, and paste the code that it prints.";
const EXPIRED_CODE_MESSAGE = "That code was used or has expired. Run “hostactors extension” for a new one.";
/** @type {Record<string, [title: string, advice: string]>} */
const STATES = {
  unpaired: ["Not paired", PAIRING_INSTRUCTIONS],
  searching: ["Waiting for the host", "Start it with “hostactors serve”. It reconnects automatically."],
  refused: ["Not recognised", `The host has no pairing for this profile. ${PAIRING_INSTRUCTIONS}`],
  revoked: ["No longer paired", PAIRING_INSTRUCTIONS],
  outdated: ["Out of date", "Run “hostactors extension”, then reload this extension."],
  blocked: ["One step left", "At chrome://extensions, open Details and enable “Allow User Scripts”."],
};
/** @type {Record<string, string>} */
const PAIRING_ERRORS = {
  malformed: "That is not a pairing code. Copy the whole line.",
  searching: "No host accepted a connection for that code. Run “hostactors extension” again.",
  refused: EXPIRED_CODE_MESSAGE,
  revoked: EXPIRED_CODE_MESSAGE,
  outdated: STATES.outdated[1],
};

/** @param {string} id */
const getElement = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @param {{type: string, code?: string}} request @returns {Promise<string>} its outcome */
async function sendWorkerRequest(request) {
  const { outcome, state, profile, documents } = await chrome.runtime.sendMessage(request);
  const summary = `Plugins run in ${documents} ${documents === 1 ? "page" : "pages"} of this profile.`;
  const [title, advice] = STATES[state] ?? [`Connected as “${profile}”`, summary];
  document.body.dataset.state = state;
  getElement("title").textContent = title;
  getElement("advice").textContent = advice;
  getElement("pair").hidden = state === "connected" || state === "blocked";
  getElement("forget").hidden = state === "unpaired";
  return outcome;
}

getElement("pair").addEventListener("submit", async (event) => {
  event.preventDefault();
  const outcome = await sendWorkerRequest({ type: "pair", code: getElement("code").value });
  getElement("problem").textContent = PAIRING_ERRORS[outcome] ?? "";
  if (outcome === "connected") getElement("code").value = "";
});
getElement("forget").addEventListener("click", () => sendWorkerRequest({ type: "forget" }));
sendWorkerRequest({ type: "status" });
setInterval(() => sendWorkerRequest({ type: "status" }), REFRESH_INTERVAL_MS);
