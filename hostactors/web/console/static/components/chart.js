// Bar charts of the call count, the failure count and the median latency over a period.

import { h } from "../core/dom.js";
import { formatDuration, formatNumber, formatTime } from "../core/format.js";
import { t } from "../core/i18n.js";
import { watchQuery } from "../core/queries.js";
import { getViewState } from "../core/renderer.js";
import { renderSegmentedControl } from "../ui/controls.js";
import { renderCard } from "../ui/layout.js";

/** @import { Totals } from "../types.js" */
/** @import { Choices } from "../ui/controls.js" */

const MINUTE_MS = 60_000;
/** @type {Record<string, { label: string, bucketMs: number, buckets: number }>} */
const PERIODS = {
  hour: { label: t("1 hour"), bucketMs: 2 * MINUTE_MS, buckets: 30 },
  day: { label: t("24 hours"), bucketMs: 60 * MINUTE_MS, buckets: 24 },
  week: { label: t("7 days"), bucketMs: 360 * MINUTE_MS, buckets: 28 },
};
/** @type {{ name: keyof Totals, label: string, formatValue: (value: number) => string }[]} */
const METRICS = [
  { name: "calls", label: t("Calls"), formatValue: formatNumber },
  { name: "failures", label: t("Failures"), formatValue: formatNumber },
  { name: "medianMs", label: t("Median latency"), formatValue: formatDuration },
];
const CHART_HEIGHT = 48;

/** @param {{ pluginId?: string, operationId?: string }} filter */
export function renderActivityCard(filter) {
  const state = getViewState("chart", () => ({ period: "day" }));
  const { bucketMs, buckets } = PERIODS[state.period];
  const since = (Math.floor(Date.now() / bucketMs) + 1 - buckets) * bucketMs;
  const { data } = watchQuery(
    "get_call_statistics",
    { since, bucketMs, buckets, ...filter },
    { cacheKey: "chart", isExpensive: true },
  );
  const periods = /** @type {Choices} */ (Object.entries(PERIODS).map(([name, { label }]) => [name, label]));

  const metricNodes = METRICS.map(({ name, label, formatValue }) => {
    const total = data?.whole[name];
    const values = data?.buckets.map((bucket) => bucket[name]) ?? [];
    const formatCaption = (/** @type {number} */ index) =>
      `${formatTime(since + index * bucketMs)} · ${formatValue(values[index] ?? 0)}`;
    return h(
      "figure.metric",
      { class: name },
      h("figcaption", {}, label, h("strong", {}, total == null ? "–" : formatValue(total))),
      renderBars(values, formatCaption),
    );
  });
  const actions = renderSegmentedControl(
    t("Period"),
    periods,
    state.period,
    (period) => (state.period = period),
  );
  return renderCard(
    { title: t("Activity"), subtitle: t("Since {time}", { time: formatTime(since) }), actions },
    h("div.metrics", {}, metricNodes),
  );
}

/**
 * @param {(number | null)[]} values
 * @param {(index: number) => string} formatCaption
 */
function renderBars(values, formatCaption) {
  const maxValue = Math.max(1, ...values.map(Number));
  const barNodes = values.map((value, index) => {
    const height = value ? Math.max(3, (CHART_HEIGHT * value) / maxValue) : 1.5;
    const rectProps = {
      x: 10 * index + 1,
      y: CHART_HEIGHT - height,
      width: 8,
      height,
      class: !value && "none",
    };
    return h("rect", rectProps, Boolean(value) && h("title", {}, formatCaption(index)));
  });
  const viewBox = `0 0 ${10 * values.length || 1} ${CHART_HEIGHT}`;
  return h("svg.bars", { viewBox, preserveAspectRatio: "none", "aria-hidden": true }, barNodes);
}
