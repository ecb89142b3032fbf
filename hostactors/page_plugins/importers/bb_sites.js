import { createError, waitForDocument } from "../../builtin_plugins/lib/page.js";
import { parseExactJson, registerOperation, stringifyJson } from "./results.js";

/**
 * An adapter reports a failure as free text, so the reason is inferred from the first pattern that matches.
 * Hints have low priority, because many adapters add "Not logged in?" to every failure.
 * @type {["error" | "hint", RegExp, HostActors.Reason | undefined][]}
 */
const REASON_PATTERNS = [
  ["error", /\b(HTTP|status):? 429|rate.?limit|too many requests|频繁/i, "rate_limited"],
  ["error", /captcha|challenge|verification|anti-?bot|验证码|风控/i, "challenge"],
  ["error", /\b(HTTP|status):? 401|\b(log|sign)(ged|ed)?[ -]?in|unauthori[sz]ed|登录/i, "login_required"],
  ["hint", /may have changed/i, "site_changed"],
  ["error", /\b(HTTP|status):? (404|410)|not found|does not exist|未找到|不存在/i, "not_found"],
  ["error", /\b(HTTP|status):? 5\d\d|missing argument|is required/i, undefined],
  ["hint", /\b(log|sign)(ged|ed)?[ -]?in|登录/i, "login_required"],
];

/** @param {unknown} result */
function decodeResult(result) {
  try {
    return typeof result === "string" ? parseExactJson(result) : result;
  } catch {
    return result;
  }
}

/** @param {[string, (input: object) => Promise<unknown>][]} commands */
export async function registerAdapter(commands) {
  for (const [id, command] of commands) {
    registerOperation(id, async (input) => {
      const result = decodeResult(await command(input));
      if (!result?.error) return result;

      const error = typeof result.error === "string" ? result.error : stringifyJson(result.error);
      const messages = { error, hint: String(result.hint ?? "") };
      const [, , reason] = REASON_PATTERNS.find(([field, pattern]) => pattern.test(messages[field])) ?? [];
      throw createError(reason, messages.hint ? `${error} (${messages.hint})` : error);
    });
  }
  // URL changes are not reported, because that would interrupt an adapter that uses the site's router.
  await waitForDocument();
  await pageApi.operations.setState({ ready: true });
}
