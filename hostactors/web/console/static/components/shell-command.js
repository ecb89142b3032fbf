// Builds the shell command for a call. Values can come from a site, so each one is quoted as a single
// argument.

import { formatJson } from "../core/format.js";

/** @import { Field } from "../ui/fields.js" */

/**
 * Returns the shell command for `input`, with each secret replaced by an environment variable.
 * @param {{ pluginId: string, operationId: string }} target
 * @param {Field[]} fields
 * @param {Record<string, unknown>} input
 * @param {Record<string, string | number | false | undefined>} options
 */
export function buildCallCommand({ pluginId, operationId }, fields, input, options) {
  const pairs = Object.entries(input).map(([key, value]) => {
    const field = fields.find((candidate) => candidate.key === key);
    if (field && containsSecret(field))
      return `${quoteArgument(key)}="$${key.replace(/^\d|\W/g, "_").toUpperCase()}"`;
    const isText = typeof value === "string" && field && field.kind !== "json";
    return `${quoteArgument(key)}=${quoteArgument(isText ? value : formatJson(value, 0))}`;
  });
  const flags = Object.entries(options).flatMap(([name, value]) =>
    value ? [`--${name}`, quoteArgument(String(value))] : [],
  );
  const positionalArguments = [quoteArgument(pluginId), quoteArgument(operationId), ...pairs];
  const needsOptionSeparator = [pluginId, operationId, ...Object.keys(input)].some((argument) =>
    argument.startsWith("-"),
  );
  return [
    "hostactors call",
    ...(needsOptionSeparator ? [...flags, "--", ...positionalArguments] : [...positionalArguments, ...flags]),
  ].join(" ");
}

/**
 * @param {Field} field
 * @returns {boolean}
 */
function containsSecret({ secret, fields = [] }) {
  return secret || fields.some(containsSecret);
}

/** @param {string} argument */
function quoteArgument(argument) {
  if (/^[\p{L}\p{N}_@%+:,./-]+$/u.test(argument)) return argument;
  if (!/\p{Cc}/u.test(argument)) return `'${argument.replaceAll("'", "'\\''")}'`;
  // Control characters are escaped, because a terminal would interpret them when pasted.
  const escapeCharacter = (/** @type {string} */ character) =>
    [...new TextEncoder().encode(character)]
      .map((byte) => `\\x${byte.toString(16).padStart(2, "0")}`)
      .join("");
  return `$'${argument.replace(/[\p{Cc}'\\]/gu, escapeCharacter)}'`;
}
