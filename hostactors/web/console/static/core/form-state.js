// The state of forms, retained across navigation, a locked console and a host restart. It is held in memory
// only, because browsers write their storage to disk, so the browser prompts before unsaved input is unloaded.

/** @type {Map<string, { scope: string[], state: { isDirty: boolean } }>} */
const formStates = new Map();

/**
 * Returns the state of the form that `scope` identifies, and creates it on first use.
 * @template {{ isDirty: boolean }} T
 * @param {string[]} scope The form's name, then labels such as `plugin ID` or `bot NAME` for `discardFormStates`.
 * @param {() => T} createState
 */
export function getFormState(scope, createState) {
  const key = JSON.stringify(scope);
  const entry = formStates.get(key) ?? { scope, state: createState() };
  formStates.set(key, entry);
  return /** @type {T} */ (entry.state);
}

/**
 * Discards the state of each form whose scope includes `label`, or of all forms if `label` is omitted.
 * @param {string} [label]
 */
export function discardFormStates(label) {
  for (const [key, { scope }] of formStates) if (!label || scope.includes(label)) formStates.delete(key);
}

export function hasUnsavedInput() {
  return [...formStates.values()].some(({ state }) => state.isDirty);
}

addEventListener("beforeunload", (event) => {
  if (hasUnsavedInput()) event.preventDefault();
});
