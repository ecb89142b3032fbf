// The command palette (Ctrl-K), which navigates to a view, plugin, operation, execution or batch.

import {
  getInstalledPlugins,
  getPagePlugins,
  getPluginName,
  matchesSearch,
  searchOperations,
} from "../core/catalog.js";
import { h } from "../core/dom.js";
import { getLocalizedText, t } from "../core/i18n.js";
import { buildHref } from "../core/router.js";
import { renderTextInput } from "../ui/controls.js";
import { renderIcon } from "../ui/icons.js";
import { openDialog } from "../ui/overlays.js";
import { watchIdMatches } from "./history-search.js";

/** @import { IconName } from "../ui/icons.js" */
/** @typedef {{ label: string, icon: IconName, href: string, hint?: string }} Destination */

const DESTINATIONS_MAX = 9;

/** @param {Destination[]} sections */
export function openPalette(sections) {
  const state = { search: "", index: 0 };

  /** @param {() => void} closeDialog */
  function renderPalette(closeDialog) {
    const getDestinations = () => findDestinations(sections, state.search.trim()).slice(0, DESTINATIONS_MAX);
    const destinations = getDestinations();
    const openDestination = (/** @type {Destination} */ destination) => {
      closeDialog();
      location.hash = destination.href;
    };
    /** @param {KeyboardEvent} event */
    function handleKeyDown(event) {
      // Recomputed, because the key event can arrive before the render for the last input.
      const destinations = getDestinations();
      if (
        event.isComposing ||
        destinations.length === 0 ||
        !["ArrowDown", "ArrowUp", "Enter"].includes(event.key)
      )
        return;
      event.preventDefault();
      if (event.key === "Enter") openDestination(destinations[state.index]);
      else
        state.index =
          (state.index + (event.key === "ArrowUp" ? destinations.length - 1 : 1)) % destinations.length;
    }
    const options = destinations.map((destination, index) =>
      h(
        "li",
        {
          id: `destination-${index}`,
          role: "option",
          "aria-selected": index === state.index,
          onclick: () => openDestination(destination),
        },
        renderIcon(destination.icon),
        h("span.grow.ellipsis", {}, destination.label),
        h("span.note.ellipsis", {}, destination.hint),
      ),
    );
    return [
      renderTextInput(state, "search", t("Go to…"), {
        placeholder: t("An operation, a plugin, or an execution or batch ID"),
        role: "combobox",
        "aria-expanded": true,
        "aria-controls": "destinations",
        "aria-activedescendant": `destination-${state.index}`,
        oninput: (event) => Object.assign(state, { search: event.target.value, index: 0 }),
        onkeydown: handleKeyDown,
      }),
      h("ul.destinations", { id: "destinations", role: "listbox", "aria-label": t("Go to…") }, options),
      destinations.length === 0 && h("p.muted", {}, t("Nothing matches")),
    ];
  }
  openDialog({ title: t("Go to…"), class: "palette", renderContent: renderPalette });
}

/**
 * @param {Destination[]} sections
 * @param {string} search
 * @returns {Destination[]}
 */
function findDestinations(sections, search) {
  const plugins = getInstalledPlugins().filter(({ pluginId }) =>
    matchesSearch(search, pluginId, getPluginName(pluginId)),
  );
  const operations = getPagePlugins()
    .filter((plugin) => plugin.enabled)
    .flatMap((plugin) =>
      searchOperations(plugin, search).map((operation) => ({
        label: getLocalizedText(operation).name,
        icon: /** @type {IconName} */ ("run"),
        href: buildHref(["run", plugin.id, operation.id]),
        hint: getLocalizedText(plugin).name,
      })),
    );
  return [
    ...watchIdMatches(search),
    ...sections.filter(({ label, href }) => matchesSearch(search, label, href)),
    ...plugins.map(({ pluginId }) => ({
      label: getPluginName(pluginId),
      icon: /** @type {IconName} */ ("plugin"),
      href: buildHref(["plugins", pluginId]),
      hint: pluginId,
    })),
    ...operations,
  ];
}
