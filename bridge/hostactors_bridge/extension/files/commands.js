// The commands that an authenticated host may send to the browser.

/** @typedef {chrome.userScripts.RegisteredUserScript & {js: [{code: string}]}} Script */

/** @type {Script[]} */
const stagedScripts = [];

export function allowsUserScripts() {
  try {
    chrome.userScripts.getScripts({ ids: [] });
    return true;
  } catch {
    return false;
  }
}

/** Returns the script IDs from storage, because `getScripts` would load all script code into this worker. */
async function getRegisteredIds() {
  const { ids } = await chrome.storage.session.get("ids");
  return /** @type {string[] | undefined} */ (ids);
}

/** Returns the registered IDs and clears the staged scripts. The host calls it first in each sync. */
export async function listScripts() {
  stagedScripts.length = 0;
  const storedIds = await getRegisteredIds();
  if (storedIds) return storedIds;
  // After a browser start, pages receive the stored world configuration only if it changes.
  await chrome.userScripts.resetWorldConfiguration();
  await chrome.userScripts.configureWorld({ messaging: true });
  const ids = (await chrome.userScripts.getScripts()).map((script) => script.id);
  await chrome.storage.session.set({ ids });
  return ids;
}

/** @param {Script} script @returns {number} the total length of the staged code */
export function stageScript(script) {
  stagedScripts.push(script);
  return stagedScripts.flatMap(({ js }) => js).reduce((length, { code }) => length + code.length, 0);
}

/** @param {boolean} inOpenTabs */
export async function registerStaged(inOpenTabs) {
  const scripts = stagedScripts.splice(0);
  await chrome.userScripts.register(scripts);
  const ids = [...((await getRegisteredIds()) ?? []), ...scripts.map((script) => script.id)];
  await chrome.storage.session.set({ ids });
  for (const { allFrames, js, matches, world } of inOpenTabs ? scripts : []) {
    for (const tab of await chrome.tabs.query({ url: matches, discarded: false })) {
      // Not awaited, since a frozen tab responds only after it resumes.
      const target = { tabId: Number(tab.id), allFrames };
      chrome.userScripts.execute({ target, js, world, injectImmediately: true }).catch(() => {});
    }
  }
}

/** @param {string[]} [ids] defaults to all scripts */
export async function unregisterScripts(ids) {
  if (!allowsUserScripts()) return;
  await chrome.userScripts.unregister(ids && { ids });
  const remainingIds = (await listScripts()).filter((id) => ids && !ids.includes(id));
  await chrome.storage.session.set({ ids: remainingIds });
}

/**
 * Returns the cookies for `url` in the document's store and partition. The host applies SameSite.
 * @param {chrome.runtime.MessageSender} sender @param {string} url
 */
export async function getCookies({ tab, documentId }, url) {
  const stores = await chrome.cookies.getAllCookieStores();
  const storeId = stores.find((store) => store.tabIds.includes(Number(tab?.id)))?.id;
  const { partitionKey } = await chrome.cookies.getPartitionKey({ documentId });
  const { topLevelSite = "", hasCrossSiteAncestor } = partitionKey;
  const [scheme, domain] = topLevelSite.split("//");
  const { protocol, hostname } = new URL(url);
  const isSameSite = !hasCrossSiteAncestor && protocol === scheme && `.${hostname}`.endsWith(`.${domain}`);
  const partition = { topLevelSite, hasCrossSiteAncestor: !isSameSite };
  const cookieLists = await Promise.all([
    chrome.cookies.getAll({ url, storeId }),
    chrome.cookies.getAll({ url, storeId, partitionKey: partition }),
  ]);
  return { cookies: cookieLists.flat(), site: hasCrossSiteAncestor ? "" : topLevelSite };
}
