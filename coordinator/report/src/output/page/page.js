// Draws each chart that chart.rs describes. Tooltips are drawn as text, never parsed as HTML.
"use strict";

const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const twoDigits = (value) => String(Math.floor(value)).padStart(2, "0");

const FORMATS = {
  number: (value) => (value < 1000 ? number(value) : Math.round(value).toLocaleString("en")),
  milliseconds: (ms) => (ms < 1000 ? `${number(ms)} ms` : `${number(ms / 1000)} s`),
  dollars: (usd) => `$${number(usd)}`,
  share: (share) => `${number(share * 100)}%`,
  nines: (nines) => (nines ? `p${+(100 - 100 / 10 ** nines).toFixed(Math.floor(nines))}` : "min"),
  run_time(ms) {
    const s = ms / 1000;
    if (s < 120) return `${number(s)} s`;
    if (s < 3600) return `${Math.floor(s / 60)}m ${twoDigits(s % 60)}s`;
    return `${Math.floor(s / 3600)}h ${twoDigits((s % 3600) / 60)}m`;
  },
};

function theme(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

function axis(unit, extra) {
  return {
    type: "value",
    axisLabel: { color: theme("faint"), formatter: FORMATS[unit], hideOverlap: true },
    axisLine: { lineStyle: { color: theme("rule") } },
    splitLine: { lineStyle: { color: theme("rule") } },
    nameTextStyle: { color: theme("faint") },
    ...extra,
  };
}

function annotations(chart) {
  const color = theme("faint");
  const line = (at, text, label) => ({
    ...at,
    label: { color, formatter: () => text, ...label },
    emphasis: { label: { show: true } },
  });
  // Events can crowd each other, so each shows its text only under the pointer.
  const markLabel = { show: chart.x !== "run_time", position: "end" };
  return {
    markLine: {
      symbol: "none",
      lineStyle: { color, type: "dashed" },
      data: [
        ...chart.marks.map(([xAxis, text]) => line({ xAxis }, text, markLabel)),
        ...chart.limits.map(([yAxis, text]) => line({ yAxis }, text, { position: "insideEndTop" })),
      ],
    },
    markArea: {
      silent: true,
      label: { color, position: "insideBottomLeft" },
      data: chart.shaded.map(([from, until, name]) => [
        { name, xAxis: from, itemStyle: { color: name === "outage" ? "#e5484d26" : "#8b93a126" } },
        { xAxis: until },
      ]),
    },
  };
}

function series(chart) {
  const palettes = [theme("series"), theme("error-series")].map((colors) => colors.split(/\s+/));
  const used = [0, 0];
  return chart.series.map(({ name, style, is_error, points }, index) => {
    const palette = palettes[+is_error];
    const color = palette[used[+is_error]++ % palette.length];
    if (style === "bar") {
      return { name, color, type: "bar", stack: "all", barMaxWidth: 26, data: points.map(([, y]) => y) };
    }
    const common = { name, color, data: points, ...(index === 0 && annotations(chart)) };
    if (style === "dots") return { ...common, type: "scatter", symbolSize: 5, itemStyle: { opacity: 0.55 } };
    // A value between two gaps has no line to show it.
    const hasValue = (at) => (points[at]?.[1] ?? null) !== null;
    const isMarked = (at) => style === "steps" || !(hasValue(at - 1) || hasValue(at + 1));
    return {
      ...common,
      type: "line",
      symbol: "circle",
      symbolSize: (_, { dataIndex }) => (isMarked(dataIndex) ? 6 : 0),
      lineStyle: { width: 1.8, type: style === "dashed" ? "dashed" : "solid" },
    };
  });
}

function tooltipText(chart, hovered) {
  const points = [hovered].flat().filter((point) => point.componentType === "series");
  if (!points.length) return "";
  const isBar = chart.categories.length > 0;
  const heading = isBar ? points[0].name : `${FORMATS[chart.x](points[0].value[0])} ${chart.x_name}`;
  const lines = points.map(({ marker, seriesName, value }) => {
    const y = isBar ? value : value[1];
    return `${marker} ${seriesName}: ${Number.isFinite(y) ? FORMATS[chart.y](y) : "-"}`;
  });
  return [heading, ...lines].join("\n");
}

function options(chart) {
  const isBar = chart.categories.length > 0;
  const x = axis(chart.x, {
    name: chart.x_name,
    nameLocation: "middle",
    nameGap: 24,
    splitLine: { show: false },
    ...(chart.x === "run_time" && { type: "time", min: "dataMin", max: "dataMax", splitNumber: 5 }),
    ...(chart.x === "nines" && { minInterval: 1, max: "dataMax" }),
  });
  if (chart.x === "nines") x.axisLabel.showMaxLabel = false;
  const categories = { type: "category", inverse: true, data: chart.categories, axisLabel: { color: theme("text") } };
  const showsLegend = chart.series.length > 1 || chart.series[0].is_error || isBar;
  return {
    animation: false,
    useUTC: true,
    // A layer of its own for what is hovered would cover the tooltip.
    hoverLayerThreshold: Infinity,
    textStyle: { fontFamily: "system-ui, sans-serif" },
    grid: { left: 4, right: 22, top: 32, bottom: chart.x_name ? 22 : 4, containLabel: true },
    legend: {
      show: showsLegend,
      type: "scroll",
      left: 0,
      top: 0,
      padding: 2,
      icon: "circle",
      itemWidth: 10,
      itemHeight: 14,
      pageIconSize: 11,
      textStyle: { color: theme("faint") },
      pageTextStyle: { color: theme("faint") },
    },
    tooltip: {
      trigger: chart.series[0].style === "dots" ? "item" : "axis",
      renderMode: "richText",
      confine: true,
      backgroundColor: theme("card"),
      borderColor: theme("rule"),
      textStyle: { color: theme("text"), fontSize: 12 },
      formatter: (hovered) => tooltipText(chart, hovered),
    },
    // Dragging to zoom needs the toolbox, but not its buttons.
    toolbox: { show: !isBar, top: -100, feature: { dataZoom: { yAxisIndex: "none", filterMode: "none" } } },
    xAxis: isBar ? axis(chart.y) : x,
    yAxis: isBar ? categories : axis(chart.y, { axisLine: { show: false }, axisTick: { show: false } }),
    series: series(chart),
  };
}

for (const element of document.querySelectorAll(".chart")) {
  const chart = JSON.parse(element.nextElementSibling.textContent);
  if (chart.categories.length) element.style.height = `${70 + 38 * chart.categories.length}px`;
  const view = echarts.init(element);
  const draw = () => {
    view.setOption(options(chart), true);
    view.dispatchAction({ type: "takeGlobalCursor", key: "dataZoomSelect", dataZoomSelectActive: true });
  };
  draw();
  if (chart.x === "run_time") view.group = "timeline";
  view.getZr().on("dblclick", () => view.dispatchAction({ type: "dataZoom", start: 0, end: 100 }));
  new ResizeObserver(() => view.resize()).observe(element);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  element.dataset.drawn = view.getZr().storage.getDisplayList(true).length > 0;
}
echarts.connect("timeline");
