import { h } from "../core/dom.js";

const CIRCLE = "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0";
const DOCUMENT_OUTLINE = "M6 3h8l5 5v12a1 1 0 0 1-1 1H6a1 1 0 0 1-1-1V4a1 1 0 0 1 1-1zM14 3v5h5";
const WINDOW_OUTLINE = "M5 5h14a2 2 0 0 1 2 2v10a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2V7a2 2 0 0 1 2-2z";

/** SVG path data for a 24 by 24 view box. */
const PATHS = {
  home: "M4 11l8-7 8 7v9h-5.5v-6h-5v6H4z",
  run: "M7 4.5v15L19 12z",
  history: `${CIRCLE}M12 7v5l3.5 2`,
  resources: "M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 16.5l9 5 9-5",
  download: "M12 4v11M7.5 11l4.5 4.5 4.5-4.5M5 20h14",
  plugin: "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3",
  bot: "M6 8h12a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2H6a2 2 0 0 1-2-2v-8a2 2 0 0 1 2-2zM12 4v4M9 13v2M15 13v2",
  shield: "M12 3l8 3v6c0 4.5-3.3 7.5-8 9-4.7-1.5-8-4.5-8-9V6zM9 12l2 2 4-4",
  settings: "M4 7h9M17 7h3M4 17h3M11 17h9M13 7a2 2 0 1 0 4 0a2 2 0 1 0-4 0M7 17a2 2 0 1 0 4 0a2 2 0 1 0-4 0",
  search: "M4 11a7 7 0 1 0 14 0a7 7 0 1 0-14 0M16 16l4.5 4.5",
  tab: `${WINDOW_OUTLINE}M3 9.5h18`,
  terminal: `${WINDOW_OUTLINE}M7 10l2.5 2L7 14M12.5 14.5H17`,
  image: `${WINDOW_OUTLINE}M3 16l5-4.5 4 3.5 3-2.5 6 4.5M15.5 9h.01`,
  video: `${WINDOW_OUTLINE}M10.5 9.5v5l4-2.5z`,
  audio: "M4 10v4M8 7v10M12 4v16M16 8v8M20 11v2",
  document: `${DOCUMENT_OUTLINE}M9 13h6M9 17h6`,
  file: DOCUMENT_OUTLINE,
  folder: "M3 6a1 1 0 0 1 1-1h5l2 2.5h9a1 1 0 0 1 1 1V18a1 1 0 0 1-1 1H4a1 1 0 0 1-1-1z",
  copy: "M9 9h11v11H9zM15 5V4H4v11h1",
  trash: "M4 7h16M9 7V4h6v3M6.5 7l1 13h9l1-13",
  external: "M14 4h6v6M20 4l-9 9M18 14v6H4V6h6",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6L6 18",
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
  dot: "M11 12a1 1 0 1 0 2 0a1 1 0 1 0-2 0",
  back: "M14.5 6l-6 6 6 6",
  forward: "M9.5 6l6 6-6 6",
  info: `${CIRCLE}M12 11v5M12 8h.01`,
  success: `${CIRCLE}M8.5 12.5l2.5 2.5 4.5-5.5`,
  warning: "M12 4l9.5 16h-19zM12 10v4M12 17h.01",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function renderIcon(name) {
  return h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: PATHS[name] }));
}
