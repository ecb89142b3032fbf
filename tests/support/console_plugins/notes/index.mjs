// The Notes session plugin. Its QR login succeeds on the second poll, and `loud` enables a mutating tool.
export default {
  apiVersion: 1,

  /** @param {any} context */
  createSession: ({ configuration }) => ({
    tools: [
      {
        name: "greet",
        description: `Greets someone. ${configuration.greeting}`,
        inputSchema: { type: "object", required: ["name"], properties: { name: { type: "string" } } },
        effect: "read_only",
        access: "all",
        execute: (/** @type {any} */ { name }) => ({ text: `${configuration.greeting}, ${name}` }),
      },
      ...(configuration.loud
        ? [
            {
              name: "shout",
              description: "Posts a message.",
              inputSchema: { type: "object" },
              effect: "mutating",
              access: "all",
              execute: () => ({ text: "Posted" }),
            },
          ]
        : []),
    ],
  }),

  /** @param {any} context */
  check: ({ configuration }) => ({ success: configuration.token === "the right token" }),

  startLogin() {
    const pollResults = [
      { status: "scanned" },
      {
        status: "authorized",
        secrets: { token: "the right token" },
        account: { name: "<img src=x> Reader" },
      },
    ];
    return { qrUrl: "https://notes.test/scan?key=1", poll: () => pollResults.shift() };
  },
};
