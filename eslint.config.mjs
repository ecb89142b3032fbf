// A file's name says where it runs, and so which globals it has. The projects in tsconfig/ use the same names.
import js from "@eslint/js";
import globals from "globals";

const hooks = ["**/hooks.js", "**/*.hooks.js", "**/hooks/*.js"];
const hookNames = "^(onObservation|onPageMessage|createDownloadPlan|refreshResource)$";

export default [
  { ignores: [".venv/", ".tools/", "dist/"] },
  js.configs.recommended,
  {
    rules: {
      eqeqeq: ["error", "smart"],
      "no-var": "error",
      "prefer-const": "error",
      "no-unused-vars": ["error", { argsIgnorePattern: "^_", varsIgnorePattern: hookNames }],
    },
  },
  { name: "node", files: ["**/*.{mjs,cjs}"], languageOptions: { globals: globals.nodeBuiltin } },
  { name: "hooks", files: hooks, languageOptions: { sourceType: "script" } },
  { name: "browser", files: ["**/*.js"], ignores: hooks, languageOptions: { globals: globals.browser } },
  {
    name: "page scripts",
    files: ["{hostactors/{authoring,builtin_plugins,demo,page_plugins},tests,bench}/**/*.js"],
    ignores: hooks,
    languageOptions: { globals: { pageApi: "readonly" } },
  },
  {
    name: "extension",
    files: ["**/extension/**/*.js"],
    languageOptions: { globals: { ...globals.serviceworker, chrome: "readonly" } },
  },
];
