// Preferences that are stored in the browser, not on the host. The empty string means the system default.

/** @typedef {"theme" | "language"} Preference */

/** @param {Preference} name */
export function getPreference(name) {
  return localStorage.getItem(name) ?? "";
}

/**
 * @param {Preference} name
 * @param {string} value
 */
export function setPreference(name, value) {
  localStorage.setItem(name, value);
  // Modules translate their constants when they load, so a language change requires a reload.
  if (name === "language") location.reload();
  else applyTheme();
}

export function applyTheme() {
  document.documentElement.dataset.theme = getPreference("theme");
}
