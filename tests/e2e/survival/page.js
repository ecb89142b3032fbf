// Handlers that send the site one request per run.
const { handle, setState } = pageApi.operations;

/** @param {string} token */
const recordWrite = (token) => fetch("/write", { method: "POST", body: token, keepalive: true });

handle("write", async ({ input }) => {
  await recordWrite(input.token);
  return { data: { token: input.token } };
});

handle("hang", async ({ input, signal }) => {
  const aborted = new Promise((resolve) => signal.addEventListener("abort", resolve));
  await recordWrite(input.token);
  await aborted;
  return { data: {} };
});

handle("reload", async ({ input, reloadCount, reload }) => {
  await recordWrite(`${input.token} ${reloadCount}`);
  return reloadCount ? { data: { token: input.token } } : reload();
});

// Copies its input into every output of a page: the result, the cursor or an error.
handle("echo", ({ input, cursor }) => {
  if (input.token === "throw") throw new Error(input.plain);
  const data = input.token === "break" ? { [input.plain]: input.plain } : input;
  return { data, hasMore: true, nextCursor: cursor + input.plain };
});

await setState({ ready: true });
