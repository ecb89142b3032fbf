// Form controls: buttons, links, selects, toggles, text inputs and pagers.

import { h } from "../core/dom.js";
import { formatNumber } from "../core/format.js";
import { t } from "../core/i18n.js";
import { getViewState, scheduleRender } from "../core/renderer.js";
import { renderIcon } from "./icons.js";

/** @import { Child, Handler, Props } from "../core/dom.js" */
/** @import { IconName } from "./icons.js" */
/** @typedef {[value: string, label: string][]} Choices */

const COPIED_ICON_TIMEOUT_MS = 1500;

/**
 * @param {Child} label
 * @param {Handler} onclick
 * @param {Props} [props] `class` may be `primary`, `danger`, `ghost` or `small`.
 */
export function renderButton(label, onclick, props = {}) {
  // Keyed by label, so that a button which replaces this one does not inherit its focus.
  const key = typeof label === "string" ? label : "";
  return h("button.button", { type: "button", key, onclick, ...props }, label);
}

/**
 * @param {Child} label
 * @param {Props} [props]
 */
export function renderSubmitButton(label, props = {}) {
  return h("button.button", { type: "submit", class: "primary", ...props }, label);
}

/**
 * @param {IconName} name
 * @param {string} label
 * @param {Handler} onclick
 * @param {Props} [props]
 */
export function renderIconButton(name, label, onclick, props = {}) {
  return renderButton(renderIcon(name), onclick, {
    class: "ghost square",
    title: label,
    "aria-label": label,
    ...props,
  });
}

/**
 * @param {string} text
 * @param {string} [label]
 */
export function renderCopyButton(text, label = t("Copy")) {
  const state = getViewState(`copied ${text}`, () => ({ copied: false }));
  return renderIconButton(state.copied ? "check" : "copy", label, async () => {
    await navigator.clipboard.writeText(text);
    state.copied = true;
    setTimeout(() => {
      state.copied = false;
      scheduleRender();
    }, COPIED_ICON_TIMEOUT_MS);
  });
}

/**
 * Renders a link that opens in a new tab. `url` is untrusted, so any scheme but http(s) is rendered as text.
 * @param {string} url
 * @param {Child} [label]
 * @param {Props} [props]
 */
export function renderExternalLink(url, label = url, props = {}) {
  if (!isHttpUrl(url)) return label;
  return h("a", { href: url, target: "_blank", rel: "noopener noreferrer", title: url, ...props }, label);
}

/**
 * @param {unknown} value
 * @returns {value is string}
 */
export function isHttpUrl(value) {
  return typeof value === "string" && /^https?:\/\/\S+$/i.test(value);
}

/**
 * @param {Choices} choices
 * @param {string} value
 * @param {(value: string) => unknown} onSelect
 * @param {Props} props
 */
export function renderSelect(choices, value, onSelect, props) {
  return h(
    "select",
    { value, onchange: (event) => onSelect(event.target.value), ...props },
    choices.map(([choice, label]) => h("option", { key: choice, value: choice }, label)),
  );
}

/**
 * Renders one button for each of `choices`, with the button for `value` pressed.
 * @param {string} label
 * @param {Choices} choices
 * @param {string} value
 * @param {(value: string) => unknown} onSelect
 */
export function renderSegmentedControl(label, choices, value, onSelect) {
  return h(
    "div.segmented",
    { role: "group", "aria-label": label },
    choices.map(([choice, choiceLabel]) =>
      h(
        "button",
        { type: "button", "aria-pressed": choice === value, onclick: () => onSelect(choice) },
        choiceLabel,
      ),
    ),
  );
}

/**
 * @param {string} label
 * @param {boolean} isOn
 * @param {(isOn: boolean) => unknown} onToggle
 * @param {Props} [props]
 */
export function renderToggle(label, isOn, onToggle, props = {}) {
  const state = { role: "switch", "aria-label": label, "aria-checked": isOn };
  return h("button.switch", { type: "button", ...state, onclick: () => onToggle(!isOn), ...props });
}

/**
 * @param {string} label
 * @param {boolean} isOn
 * @param {(isOn: boolean) => unknown} onToggle
 * @param {Props & { id: string }} props
 */
export function renderLabelledToggle(label, isOn, onToggle, props) {
  return h(
    "div.field.toggle",
    {},
    h("label", { for: props.id }, label),
    renderToggle(label, isOn, onToggle, props),
  );
}

/**
 * @template {string} Name
 * @param {Record<NoInfer<Name>, string>} state
 * @param {Name} name The property of `state` to which the input is bound.
 * @param {string} label
 * @param {Props} [props]
 */
export function renderTextInput(state, name, label, props = {}) {
  return h("input", {
    "aria-label": label,
    autocomplete: "off",
    spellcheck: "false",
    value: state[name],
    oninput: (event) => (state[name] = event.target.value),
    ...props,
  });
}

/**
 * Renders the view's search input, which the `/` shortcut focuses.
 * @param {{ search: string }} state
 * @param {string} label
 */
export function renderSearchInput(state, label) {
  const input = renderTextInput(state, "search", label, { type: "search", placeholder: label });
  return h("div.search", {}, renderIcon("search"), input);
}

/**
 * @param {string} position
 * @param {Handler | false} onPrevious
 * @param {Handler | false} onNext
 */
export function renderPager(position, onPrevious, onNext) {
  if (!onPrevious && !onNext) return null;
  return h(
    "nav.pager",
    { "aria-label": t("Pages") },
    h("span.muted", {}, position),
    renderButton(t("Previous"), onPrevious || (() => {}), { class: "small", disabled: !onPrevious }),
    renderButton(t("Next"), onNext || (() => {}), { class: "small", disabled: !onNext }),
  );
}

/**
 * @param {{ offset: number, size: number, total: number }} range
 * @param {(offset: number) => void} onOffsetChange
 */
export function renderRangePager({ offset, size, total }, onOffsetChange) {
  const range = `${formatNumber(Math.min(offset + 1, total))}–${formatNumber(Math.min(offset + size, total))}`;
  return renderPager(
    t("{range} of {total}", { range, total }),
    offset > 0 && (() => onOffsetChange(Math.max(offset - size, 0))),
    offset + size < total && (() => onOffsetChange(offset + size)),
  );
}
