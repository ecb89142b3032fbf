// A session plugin with one tool, one search provider and a check. It has no dependencies.

/** @import { Plugin, SearchRequest, SearchResult } from "../../hostactors/session_plugins/plugin.d.mts" */

/** `size` is in metres or kilograms. */
const UNITS = [
  { symbol: "m", name: "metre", quantity: "length", size: 1 },
  { symbol: "km", name: "kilometre", quantity: "length", size: 1000 },
  { symbol: "in", name: "inch", quantity: "length", size: 0.0254 },
  { symbol: "ft", name: "foot", quantity: "length", size: 0.3048 },
  { symbol: "mi", name: "mile", quantity: "length", size: 1609.344 },
  { symbol: "g", name: "gram", quantity: "mass", size: 0.001 },
  { symbol: "kg", name: "kilogram", quantity: "mass", size: 1 },
  { symbol: "lb", name: "pound", quantity: "mass", size: 0.45359237 },
];
const QUANTITIES = ["length", "mass"];
const SYMBOL = { type: "string", enum: UNITS.map((unit) => unit.symbol) };

/**
 * Convert a value between units. Input errors are returned as data, because the model never sees exceptions.
 * The input is validated here although hostactors enforces the schema, because other hosts do not.
 * @param {Record<string, unknown>} input @param {number} digits
 */
function convertValue({ value, from, to, ...unknown }, digits) {
  const [source, target] = [from, to].map((symbol) => UNITS.find((unit) => unit.symbol === symbol));
  if (typeof value !== "number" || !source || !target || Object.keys(unknown).length > 0) {
    return { error: "invalid_arguments" };
  }
  if (source.quantity !== target.quantity) return { error: "different_quantities" };
  return { value: Number(((value * source.size) / target.size).toPrecision(digits)), unit: target.symbol };
}

/** @param {SearchRequest} request @param {number} digits @returns {SearchResult} */
function findUnits({ query, page, limit, filters = {} }, digits) {
  const { quantity, ...unknown } = filters;
  if (Object.keys(unknown).length > 0 || (quantity !== undefined && !QUANTITIES.includes(`${quantity}`))) {
    return { status: "invalid_request", items: [], hasMore: false };
  }
  const matches = UNITS.filter(
    (unit) => unit.name.includes(query.toLowerCase()) && unit.quantity === (quantity ?? unit.quantity),
  );
  const items = matches.slice((page - 1) * limit, page * limit).map((unit) => ({
    id: unit.symbol,
    title: unit.name,
    summary: `A unit of ${unit.quantity}, written ${unit.symbol}.`,
    content: UNITS.filter((other) => other !== unit && other.quantity === unit.quantity)
      .map(({ symbol }) => convertValue({ value: 1, from: unit.symbol, to: symbol }, digits))
      .map((result) => `1 ${unit.symbol} = ${result.value} ${result.unit}`)
      .join("\n"),
    fields: { quantity: unit.quantity },
  }));
  return { status: items.length > 0 ? "ok" : "empty", items, hasMore: matches.length > page * limit };
}

/** @satisfies {Plugin} */
export default {
  apiVersion: 1,

  createSession(context) {
    // Keep per-Bot and per-reply state in the session, never at module level.
    const digits = Number(context.configuration.digits);
    /** Pass the result to `fetch` to abort it with the call or the session. @param {AbortSignal} signal */
    const combineSignals = (signal) => AbortSignal.any([context.signal, signal]);

    return {
      tools: [
        {
          name: "convert",
          description: "Convert a length or a mass to another unit.",
          inputSchema: {
            type: "object",
            properties: { value: { type: "number" }, from: SYMBOL, to: SYMBOL },
            required: ["value", "from", "to"],
            additionalProperties: false,
          },
          effect: "read_only",
          access: "all",
          execute(input, signal) {
            combineSignals(signal).throwIfAborted();
            return convertValue(input, digits);
          },
        },
      ],
      searchProviders: [
        {
          id: "catalogue",
          scope: "units",
          description: "Keyword search of unit names. An empty query browses them all.",
          pagination: "native",
          allowEmptyQuery: true,
          filters: { quantity: { type: "string", description: "What it measures.", values: QUANTITIES } },
          search(request, signal) {
            combineSignals(signal).throwIfAborted();
            return findUnits(request, digits);
          },
        },
      ],
    };
  },

  check({ configuration }) {
    const { value } = convertValue({ value: 1, from: "km", to: "m" }, Number(configuration.digits));
    return { success: value === 1000 };
  },
};
