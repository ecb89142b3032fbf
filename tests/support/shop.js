// Operations that succeed, fail, wait and write on request, for the tests of every interface.
const { handle, setState } = pageApi.operations;

handle("list", ({ input, cursor, limit }) => {
  const start = Number(cursor || 0);
  const end = Math.min(start + limit, input.total ?? 3);
  const items = Array.from({ length: end - start }, (_, index) => ({
    id: start + index,
    title: input.title ?? `Item ${start + index}`,
  }));
  const hasMore = end < (input.total ?? 3);
  return { data: { items }, count: items.length, hasMore, nextCursor: hasMore ? String(end) : "" };
});

handle("echo", ({ input }) => ({ data: input }));
handle("account", () => ({ data: {} }));
handle("hidden", () => ({ data: {} }));

handle("fail", ({ input }) => {
  if (input.code === "throttled") {
    throw Object.assign(new Error(), { siteMessage: "Slow\u001b[2J down", retryAfterSeconds: 0.01 });
  }
  throw Object.assign(new Error("the page's own words"), { code: input.code });
});

// Sends a write to the site. With `input.hang`, then waits for cancellation.
handle("write", async ({ input, signal, report }) => {
  await fetch("/write", { method: "POST" });
  await report(40);
  if (input.hang && !signal.aborted) {
    await new Promise((resolve) => signal.addEventListener("abort", resolve));
  }
  return { data: {} };
});

// Three pages of one request each. The site's response names the failure to inject.
for (const operationId of ["stepRead", "stepWrite"]) {
  handle(operationId, async ({ input, cursor }) => {
    const step = Number(cursor || input.count || 0);
    const failure = await (await fetch(`/${step}`, { method: "PUT" })).text();
    if (failure === "throw") throw new Error("thrown after the request");
    if (failure === "reject") {
      throw Object.assign(new Error(), { noEffect: true });
    }
    if (failure === "change_context") setTimeout(() => setState({ ready: true, context: "other" }));
    return { data: { count: step }, hasMore: step < 2, nextCursor: step < 2 ? String(step + 1) : "" };
  });
}

// Returns the first page's cursor after `input.count` pages.
handle("cycle", ({ input, cursor }) => {
  const index = Number(cursor || 0);
  return { data: { count: index }, hasMore: true, nextCursor: String((index + 1) % input.count) };
});

await setState({ ready: true, login: "required" });
