// Reports the tab's login state to the host. The API is the source of truth, because a page still displays
// the user's name after a logout in another tab.
import { callApi } from "./api.js";

const loginChannel = new BroadcastChannel("hostactors.mediawiki");
let articlePath = "";

/** @returns {Promise<{login: "unknown" | "authenticated" | "required", context: string}>} */
async function fetchLoginState() {
  try {
    const { query } = await callApi({ meta: "userinfo|siteinfo" });
    articlePath = query.general.articlepath;
    const { id, anon, temp } = query.userinfo;
    // An anonymous user of a public wiki needs no login, so the state is "unknown".
    if (!anon && !temp) return { login: "authenticated", context: `user:${id}` };
  } catch (error) {
    if (/** @type {{code?: string}} */ (error).code === "login_required") {
      return { login: "required", context: "" };
    }
  }
  return { login: "unknown", context: "" };
}

export async function reportLoginState() {
  const state = await fetchLoginState();
  await pageApi.operations.setState({ ready: true, ...state });
  return state;
}

export async function watchLoginState() {
  let { context } = await reportLoginState();
  const refreshState = async () => ({ context } = await reportLoginState());
  // A login or logout always loads a page, whose script then notifies the other tabs.
  loginChannel.addEventListener("message", (event) => event.data === context || refreshState());
  loginChannel.postMessage(context);
  addEventListener("pageshow", (event) => event.persisted && refreshState());
}

/**
 * Returns a function that maps a page title to its URL on this wiki.
 * @param {AbortSignal} signal
 */
export async function createUrlBuilder(signal) {
  articlePath ||= (await callApi({ meta: "siteinfo" }, signal)).query.general.articlepath;
  return (/** @type {string} */ title) => {
    const name = encodeURIComponent(title.replaceAll(" ", "_")).replace(/%(3A|2F|2C)/g, decodeURIComponent);
    return new URL(
      articlePath.replace("$1", () => name),
      location.origin,
    ).href;
  };
}
