// Page scripts share a realm with the site, which may replace built-in methods: Prototype.js and MooTools
// redefine `Array.from` and add `toJSON` to arrays and strings. The linker binds the global names themselves.

const { defineProperty, deleteProperty, getOwnPropertyDescriptor, ownKeys } = Reflect;
const CLASSES = [Array, Date, Map, Number, Object, RegExp, Set, String, Element, Document];
const WITHOUT_TO_JSON = [Array, Boolean, Number, Object, String].map(({ prototype }) => prototype);

/** @typedef {{owner: any, key: string | symbol, descriptor: PropertyDescriptor | undefined}} Property */

/** @type {Property[]} The methods as they were before the site's scripts ran. */
const NATIVE_PROPERTIES = [JSON, Math, URL, ...CLASSES, ...CLASSES.map(({ prototype }) => prototype)]
  .flatMap((owner) =>
    ownKeys(owner).map((key) => ({ owner, key, descriptor: getOwnPropertyDescriptor(owner, key) })),
  )
  .filter(({ descriptor }) => typeof descriptor?.value === "function")
  // A script that starts after the site's would otherwise record the site's `toJSON` as native.
  .filter(({ owner, key }) => key !== "toJSON" || owner === Date.prototype);
for (const owner of WITHOUT_TO_JSON) NATIVE_PROPERTIES.push({ owner, key: "toJSON", descriptor: undefined });

/**
 * Calls the synchronous `callback` with the native methods in place, then restores the site's versions.
 * @template T
 * @param {() => T} callback
 */
export function withNativeBuiltins(callback) {
  const siteProperties = swapProperties(NATIVE_PROPERTIES);
  try {
    return callback();
  } finally {
    swapProperties(siteProperties);
  }
}

/**
 * Installs `properties` and returns those that they replaced. It calls no array method, for the same reason.
 * @param {Property[]} properties
 */
function swapProperties(properties) {
  /** @type {Property[]} */
  const replaced = [];
  for (let index = properties.length - 1; index >= 0; index--) {
    const { owner, key, descriptor } = properties[index];
    const current = getOwnPropertyDescriptor(owner, key);
    if (current?.value === descriptor?.value) continue;
    replaced[replaced.length] = { owner, key, descriptor: current };
    if (descriptor) defineProperty(owner, key, descriptor);
    else deleteProperty(owner, key);
  }
  return replaced;
}
