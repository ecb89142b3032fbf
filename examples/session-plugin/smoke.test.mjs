// Run with `node --test`. No host is involved.
import assert from "node:assert/strict";
import { test } from "node:test";

import plugin from "./index.mjs";

const activeSignal = new AbortController().signal;
const actor = { botId: crypto.randomUUID(), chatId: 1, isAdmin: false, isPrivate: true, readOnly: true };
const mile = { value: 1, from: "mi", to: "km" };

function openSession({ digits = 6, signal = activeSignal } = {}) {
  const { tools, searchProviders } = plugin.createSession({ actor, configuration: { digits }, signal });
  return { tool: tools[0], provider: searchProviders[0] };
}

test("convert uses the session's configuration", () => {
  const [coarse, fine] = [openSession({ digits: 2 }), openSession({ digits: 7 })];
  assert.deepEqual(coarse.tool.execute(mile, activeSignal), { value: 1.6, unit: "km" });
  assert.deepEqual(fine.tool.execute(mile, activeSignal), { value: 1.609344, unit: "km" });
});

test("invalid arguments return an error instead of throwing", () => {
  const { tool } = openSession();
  for (const input of [{}, { ...mile, value: "1" }, { ...mile, to: "league" }, { ...mile, extra: 1 }]) {
    assert.deepEqual(tool.execute(input, activeSignal), { error: "invalid_arguments" });
  }
  assert.deepEqual(tool.execute({ ...mile, to: "kg" }, activeSignal), { error: "different_quantities" });
});

test("search sets hasMore only if a next page exists", () => {
  const request = { scope: "units", query: "", limit: 2, filters: { quantity: "mass" } };
  const pages = [1, 2].map((page) => openSession().provider.search({ ...request, page }, activeSignal));
  assert.deepEqual(pages.map((page) => page.items.map((item) => item.id)), [["g", "kg"], ["lb"]]);
  assert.deepEqual(pages.map((page) => page.hasMore), [true, false]);
});

test("execute aborts on the call's signal or the session's", () => {
  assert.throws(() => openSession().tool.execute(mile, AbortSignal.abort()), { name: "AbortError" });
  assert.throws(() => openSession({ signal: AbortSignal.abort() }).tool.execute(mile, activeSignal), { name: "AbortError" });
});
