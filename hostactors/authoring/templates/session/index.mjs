// Runs in Node, as it is: nothing is installed or built, so use Node's own modules or bundle what you need.

/** @type {import("../../../session_plugins/plugin.d.mts").Plugin} */
const plugin = {
  apiVersion: 1,

  // Each reply gets its own session. Keep configuration and caches in here, not at the top of the module.
  createSession({ configuration }) {
    const minLength = Number(configuration.minLength);
    return {
      tools: [
        {
          name: "count_words",
          description: "Count the words of a text.",
          inputSchema: {
            type: "object",
            properties: { text: { type: "string", maxLength: 10000 } },
            required: ["text"],
            additionalProperties: false,
          },
          effect: "read_only",
          access: "all",
          execute({ text }) {
            const words = String(text).match(/\S+/g) ?? [];
            return { words: words.filter((word) => word.length >= minLength).length };
          },
        },
      ],
    };
  },
};

export default plugin;
