import { createError, waitForDocument } from "../../builtin_plugins/lib/page.js";
import { registerOperation } from "./results.js";

/**
 * @typedef {object} Plugin
 * @property {string} key The name under which the adapter registers itself.
 * @property {() => void} load The adapter's script.
 * @property {string[]} included Its match patterns, as regular expressions.
 * @property {string[]} excluded
 * @property {Record<string, unknown>} settings
 * @property {string[]} urlSettings The settings that name a self-hosted site.
 * @property {Record<string, object>} defaults For the input of each tool.
 */

/** @type {Record<string, HostActors.Reason>} */
const REASON_BY_CATEGORY = { auth: "login_required", rate_limit: "rate_limited", not_found: "not_found" };

/** @param {string[]} patterns */
function matchesCurrentUrl(patterns) {
  const url = location.origin + location.pathname + location.search;
  return patterns.some((pattern) => new RegExp(pattern, "i").test(url));
}

/**
 * An adapter sends its requests to the URL in its settings, so that URL must have this tab's origin.
 * On a site that the user added, it defaults to the origin itself.
 * @param {Plugin} plugin
 */
function buildConfig({ settings, urlSettings, included }) {
  const config = { ...settings };
  for (const name of urlSettings) {
    if (URL.parse(String(config[name]))?.origin === location.origin) continue;
    config[name] = matchesCurrentUrl(included) ? undefined : location.origin;
  }
  return config;
}

/** @param {Plugin} plugin */
export async function registerAdapter(plugin) {
  if (matchesCurrentUrl(plugin.excluded)) return;
  await waitForDocument();

  // All adapters in a page share this global, and loading one may replace it.
  const getRuntime = () => (/** @type {any} */ (window).__openTabs ??= {});
  const config = buildConfig(plugin);
  getRuntime().pluginConfig = config;
  plugin.load();
  const adapter = getRuntime().adapters[plugin.key];

  for (const tool of adapter.tools.filter((/** @type {any} */ { name }) => name in plugin.defaults)) {
    registerOperation(tool.name, async (input, report) => {
      getRuntime().pluginConfig = config;
      if (!(await adapter.isReady())) {
        throw createError("login_required", "The adapter is not ready.", { noEffect: true });
      }

      /** @param {{progress?: number, total?: number}} step */
      function reportProgress({ progress = NaN, total = NaN } = {}) {
        const percent = (100 * progress) / total;
        // A progress report that arrives after the call has ended must not fail the tool.
        if (percent >= 0) report(Math.min(percent, 100)).catch(() => {});
      }
      try {
        return await tool.handle({ ...plugin.defaults[tool.name], ...input }, { reportProgress });
      } catch (error) {
        const { category = "", message = String(error), retryAfterMs } = /** @type {any} */ (error) ?? {};
        throw createError(REASON_BY_CATEGORY[category], message, { retryAfterSeconds: retryAfterMs / 1000 });
      }
    });
  }
  // A ready adapter may be logged out, so the login state is unknown. URL changes are not reported, because
  // that would interrupt a tool that uses the site's router.
  await pageApi.operations.setState({ ready: true });
}
