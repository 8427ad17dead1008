// Turns a chart that chart.rs describes into options for ECharts. Every label is given by a
// function, so that no name is read as a template, and none is ever parsed as HTML.
"use strict";

const FONT = "system-ui, sans-serif";
const CROSS = "path://M2,0L5,3L8,0L10,2L7,5L10,8L8,10L5,7L2,10L0,8L3,5L0,2Z";
const OUTCOMES = { missed: "✕ missed the SLO", undecided: "○ in doubt" };
// An axis is logarithmic only if its values span this factor.
const LOG_SPAN = { x: 10, y: 30 };
// An axis stretches to a limit of up to this many times its highest value.
const LIMIT_REACH = 3;

const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const twoDigits = (value) => String(Math.floor(value)).padStart(2, "0");

const FORMATS = {
  number: (value) => (value < 1000 ? number(value) : Math.round(value).toLocaleString("en")),
  milliseconds: (ms) => (ms < 1000 ? `${number(ms)} ms` : `${number(ms / 1000)} s`),
  dollars: (usd) => `$${usd >= 0.1 && usd < 100 ? usd.toFixed(2) : number(usd)}`,
  share: (share) => `${number(share * 100)}%`,
  nines: (nines) => (nines ? `p${+(100 - 100 / 10 ** nines).toFixed(Math.floor(nines))}` : "min"),
  run_time(ms) {
    const s = ms / 1000;
    if (s < 120) return `${number(s)} s`;
    if (s < 3600) return `${Math.floor(s / 60)}m ${twoDigits(s % 60)}s`;
    return `${Math.floor(s / 3600)}h ${twoDigits((s % 3600) / 60)}m`;
  },
};

const themeValues = new Map();
function theme(name) {
  if (!themeValues.has(name)) {
    themeValues.set(name, getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim());
  }
  return themeValues.get(name);
}

// Each thing's place among the page's colours, in the order that the page first shows them.
const things = new Map();

function parseChart(json) {
  const chart = JSON.parse(json);
  for (const series of chart.series) {
    series.points = series.points.map((it) => (Array.isArray(it) ? { x: it[0], y: it[1] } : it));
    const thing = series.color.of;
    if (thing !== undefined && !things.has(thing)) things.set(thing, things.size);
  }
  return chart;
}

function colorOf({ color }) {
  if (typeof color === "string") return theme(color);
  if ("ranked" in color) return echarts.color.lerp(color.ranked, theme("ranked").split(/\s+/));
  const place = things.get(color.of);
  return theme("series").split(/\s+/)[place] ?? `hsl(${Math.round(place * 137.5) % 360}, 50%, 52%)`;
}

const shownSeries = (chart) => chart.series.filter((series) => !series.is_hidden);
const isMarked = (series) => ["steps", "marks"].includes(series.style);
const format = (axis, value) => axis.categories[value] ?? FORMATS[axis.unit](value);
const textWidth = (text) => echarts.format.getTextRect(text, `11px ${FONT}`).width;

/** The meaning of each special marker that a chart shows. */
function markerKey(chart) {
  const seen = new Set(shownSeries(chart).flatMap((it) => it.points.map((point) => point.outcome)));
  const key = chart.heat ? { ...OUTCOMES, undecided: "? in doubt" } : OUTCOMES;
  return Object.keys(key).flatMap((outcome) => (seen.has(outcome) ? [key[outcome]] : []));
}

/** What an axis has to show: its least and highest value, and whether it is logarithmic. */
function extent(chart, side) {
  const points = shownSeries(chart).flatMap((it) => it.points.filter((point) => point.y !== null));
  const values = points.flatMap((it) => (side === "y" && it.range ? [it.y, ...it.range] : [it[side]]));
  const spanned = values.concat(chart[side].reaches);
  let least = spanned.reduce((a, b) => Math.min(a, b), Infinity);
  let most = spanned.reduce((a, b) => Math.max(a, b), -Infinity);
  const isLog = chart[side].is_log && least > 0 && most / least >= LOG_SPAN[side];
  const reach = most * LIMIT_REACH;
  for (const [limit] of chart[`${side}_limits`].filter(([at]) => at <= reach || isLog)) {
    [least, most] = [Math.min(least, limit), Math.max(most, limit)];
  }
  return { least, most, isLog, values };
}

function axisOption(chart, side, { isLog, least, most, values }, width) {
  const { unit, name, categories } = chart[side];
  const isAcross = (side === "x") !== chart.is_flipped;
  const option = {
    type: "value",
    name: isLog && name ? `${name} (log scale)` : name,
    nameLocation: isAcross ? "middle" : "end",
    nameGap: isAcross ? 26 : 10,
    nameTextStyle: { color: theme("faint"), fontSize: 11, ...(!isAcross && { align: "left" }) },
    axisLabel: { color: theme("faint"), fontSize: 11, formatter: FORMATS[unit], hideOverlap: true },
    axisLine: { show: isAcross, onZero: false, lineStyle: { color: theme("rule") } },
    axisTick: { show: false },
    splitLine: { show: side === "y", lineStyle: { color: theme("rule") } },
  };
  if (categories.length) {
    const room = isAcross ? {} : { interval: 0, width: width * 0.35, overflow: "truncate" };
    return {
      ...option,
      type: "category",
      inverse: !isAcross,
      nameLocation: isAcross ? "middle" : "start",
      data: categories.map((_, index) => index),
      axisLabel: { ...option.axisLabel, ...room, formatter: (index) => categories[index] },
      splitLine: { show: false },
    };
  }
  const levels = [...new Set(values)].sort((a, b) => a - b);
  if (isLog && side === "x") {
    const ticks = levels.length <= 16 && !chart.y.name ? { customValues: levels } : {};
    const ends = { showMinLabel: !!ticks.customValues, showMaxLabel: !!ticks.customValues };
    const axisLabel = { ...option.axisLabel, ...ticks, ...ends };
    return { ...option, type: "log", logBase: 2, min: least / 1.15, max: most * 1.15, axisLabel };
  }
  if (isLog) return { ...option, type: "log", min: 10 ** Math.floor(Math.log10(least)), max: 10 ** Math.ceil(Math.log10(most)) };
  if (unit === "run_time") return { ...option, type: "time", min: "dataMin", max: "dataMax", splitNumber: 5 };
  if (unit === "nines") {
    return { ...option, minInterval: 1, max: "dataMax", axisLabel: { ...option.axisLabel, showMaxLabel: false } };
  }
  // A scatter's x axis and a trend's y axis are about differences, and need no zero.
  const scale = side === "x" ? !!chart.y.name : chart.x.categories.length > 0 && !chart.is_flipped;
  return { ...option, scale, splitNumber: width < 420 && isAcross ? 3 : 5 };
}

/** A series with no line of its own, which holds the limits, marks and shading. */
function annotations(chart, extents, width) {
  const [along, up] = chart.is_flipped ? ["yAxis", "xAxis"] : ["xAxis", "yAxis"];
  const line = (at, text, color, label) => ({
    ...at,
    lineStyle: { color, type: "dashed" },
    label: { color, fontSize: 11, formatter: () => text, ...label },
    emphasis: { label: { show: true } },
  });
  const inside = { position: "insideEndTop", backgroundColor: theme("card"), padding: [1, 3] };
  const isWithin = (side) => ([at]) => at <= extents[side].most;
  const { least, most } = extents.x;
  const band = ([from, until, text, shade], index) => {
    const room = ((Math.min(until, most) - Math.max(from, least)) / (most - least)) * (width - 70);
    const fitting = [text, text.split(" ")[0]].find((it) => textWidth(it) < room) ?? "";
    const tints = { step: index % 2 ? "#8b93a114" : "#0000", unmeasured: "#8b93a130", trouble: "#e5484d26" };
    const position = shade === "step" ? "top" : "insideBottomLeft";
    const label = { position, distance: 3, color: theme("faint"), fontSize: 11, formatter: () => fitting };
    return [{ [along]: from, itemStyle: { color: tints[shade] }, label }, { [along]: until }];
  };
  // Unseen points stretch the axes to the limits.
  const corners = ["least", "most"].map((end) => [extents.x[end], extents.y[end]]);
  return {
    type: "scatter",
    silent: true,
    symbolSize: 0,
    tooltip: { show: false },
    data: corners.map((corner) => ({ value: chart.is_flipped ? corner.reverse() : corner })),
    markLine: {
      symbol: "none",
      silent: false,
      precision: 8,
      data: [
        // Events can crowd each other, so each shows its text only under the pointer.
        ...chart.marks.map(([at, text]) =>
          line({ [along]: at }, text, theme("faint"), { show: chart.x.unit !== "run_time", position: "end" }),
        ),
        ...chart.x_limits.filter(isWithin("x")).map(([at, text]) => line({ [along]: at }, text, theme("bad"), inside)),
        ...chart.y_limits
          .filter(isWithin("y"))
          .map(([at, text]) => line({ [up]: at }, text, theme("bad"), { ...inside, position: chart.is_flipped ? "start" : "insideStartTop" })),
      ],
    },
    markArea: { silent: true, data: chart.shaded.map(band) },
  };
}

function marker(chart, point, color) {
  if (point.outcome === "missed") {
    // Among several things, a cross has to show whose it is.
    const isAlone = chart.series.filter(isMarked).length === 1;
    return { symbol: CROSS, symbolSize: 11, itemStyle: { color: isAlone ? theme("bad") : color } };
  }
  const fill = point.outcome === "undecided" ? theme("card") : color;
  return { symbol: "circle", symbolSize: 8, itemStyle: { color: fill, borderColor: color, borderWidth: 1.5 } };
}

function seriesOptions(chart, series) {
  const { name, style, points } = series;
  const color = colorOf(series);
  const place = (x, y) => (chart.is_flipped ? [y, x] : [x, y]);
  const datum = (point) => ({
    value: place(point.x, point.y),
    point,
    ...(isMarked(series) && marker(chart, point, color)),
    ...(point.label && { label: { show: true, formatter: () => point.label } }),
  });
  const label = { position: chart.is_flipped ? "top" : "right", color: theme("text"), fontSize: 11, textBorderColor: theme("card"), textBorderWidth: 3 };
  const common = { name, color, label, labelLayout: { hideOverlap: true }, data: points.map(datum) };
  const backdrop = { ...common, type: "line", symbol: "none", silent: true, z: 1, tooltip: { show: false } };
  // A value between two gaps has no line to show it.
  const hasValue = (at) => (points[at]?.y ?? null) !== null;
  const line = (type) => ({
    ...common,
    type: "line",
    symbol: "circle",
    showAllSymbol: true,
    symbolSize: (_, { dataIndex }) => (hasValue(dataIndex - 1) || hasValue(dataIndex + 1) ? 0 : 6),
    lineStyle: { width: type === "solid" ? 1.8 : 1.4, type },
  });
  const main = {
    line: () => line("solid"),
    dashed: () => line("dashed"),
    dotted: () => line("dotted"),
    steps: () => line("solid"),
    marks: () => ({ ...common, type: "scatter", itemStyle: { opacity: 1 } }),
    dots: () => ({ ...common, type: "scatter", symbolSize: 5, itemStyle: { opacity: 0.55 } }),
    bar: () => ({ ...common, type: "bar", stack: "all", barMaxWidth: 26 }),
    highlight: () => ({ ...backdrop, lineStyle: { width: 9, opacity: 0.28, cap: "round", join: "round" } }),
    region: () => ({ ...backdrop, lineStyle: { width: 0 }, areaStyle: { opacity: 0.12 } }),
  }[style]();
  const ranged = points.filter((point) => point.range);
  const whiskers = ranged.flatMap(({ x, range }) => [place(x, range[0]), place(x, range[1]), place(x, null)]);
  const lineStyle = { width: 2, opacity: 0.55 };
  return ranged.length ? [main, { ...backdrop, name: undefined, data: whiskers, lineStyle }] : [main];
}

function heatOptions(chart) {
  const [unit, scale] = chart.heat;
  const { points } = chart.series[0];
  const values = points.flatMap((point) => point.value ?? []);
  const [least, most] = scale ?? [Math.min(...values), Math.max(...values)];
  const onScale = least > 0 && most / least >= LOG_SPAN.y ? Math.log : (value) => value;
  const datum = (point) => {
    const hasValue = point.value !== undefined;
    const share = (onScale(point.value) - onScale(least)) / (onScale(most) - onScale(least)) || 0;
    const depth = Math.min(Math.max(share, 0), 1);
    const color = hasValue ? echarts.color.lerp(depth, theme("heat").split(/\s+/)) : theme("page");
    const sign = { missed: "✕", undecided: "?" }[point.outcome] ?? "";
    const text = `${sign} ${point.label ?? (hasValue ? FORMATS[unit](point.value) : "")}`.trim();
    const ink = !hasValue ? theme("faint") : echarts.color.lum(color, 0) > 0.55 ? "#111" : "#fff";
    const edge = point.outcome === "missed" ? { borderColor: theme("bad"), borderWidth: 1.5 } : {};
    return {
      value: [point.x, point.y],
      point,
      itemStyle: { color, opacity: 1, ...edge },
      label: { color: ink, text, sign },
    };
  };
  const renderItem = (_, api) => {
    const [x, y] = api.coord([api.value(0), api.value(1)]);
    const [across, down] = api.size([1, 1]);
    const shape = { x: x - across / 2 + 1.5, y: y - down / 2 + 1.5, width: across - 3, height: down - 3, r: 2 };
    const { itemStyle, label } = data[_.dataIndex];
    const style = { fill: itemStyle.color, stroke: itemStyle.borderColor, lineWidth: itemStyle.borderWidth };
    // In a narrow cell the text shrinks, then loses its spaces, and at last is only the sign.
    const tight = label.text.replaceAll(" ", "");
    const fits = ([text, size]) => (textWidth(text) * size) / 11 < shape.width - 1;
    const [text, size] = [[label.text, 11], [label.text, 9], [tight, 9], [tight, 8]].find(fits) ?? [label.sign, 11];
    const textContent = { style: { text, fill: label.color, font: `${size}px ${FONT}` } };
    return { type: "rect", shape, style, textContent, textConfig: { position: "inside" } };
  };
  const data = points.map(datum);
  return [{ type: "custom", name: chart.title, renderItem, data }];
}

/** The lines of text for what is under the pointer, each with its colour if it has one. */
function tooltipLines(chart, hovered) {
  const items = [hovered].flat().filter((it) => it.componentType === "series" && it.data?.point);
  if (!items.length) return [];
  const { x, y } = items[0].data.point;
  const named = (axis, value) => `${format(axis, value)} ${axis.name}`.trim();
  const within = chart.shaded.filter(([from, until]) => from <= x && x < until).map((it) => it[2]);
  const heading = [named(chart.x, x), ...(chart.heat ? [named(chart.y, y)] : []), ...within];
  const lines = items.flatMap(({ seriesName, data: { point } }) => {
    const series = chart.series.find((it) => it.points.includes(point));
    const value = chart.heat ? point.value : point.y;
    const shown = chart.heat ? FORMATS[chart.heat[0]] : (it) => named(chart.y, it);
    const range = point.range ? ` (${point.range.map((end) => format(chart.y, end)).join(" to ")})` : "";
    const text = `${seriesName}: ${Number.isFinite(value) ? shown(value) : (point.label ?? "-")}${range}`;
    return [[text, chart.heat ? undefined : colorOf(series)], ...(point.notes ?? []).map((note) => [note])];
  });
  return [[heading.filter(Boolean).join(", ")], ...lines];
}

/** What a reader needs besides the legend: the markers, the scale, and limits too far off to draw. */
function keyOf(chart) {
  const { most, isLog } = extent(chart, "y");
  const distant = chart.y_limits.filter(([at]) => at > most).map(([, text]) => `${text} (off the chart)`);
  return [...markerKey(chart), ...(isLog && !chart.y.name ? ["log scale"] : []), ...distant];
}

function chartOptions(chart, width) {
  const extents = { x: extent(chart, "x"), y: extent(chart, "y") };
  const [x, y] = ["x", "y"].map((side) => axisOption(chart, side, extents[side], width));
  const [across, up] = chart.is_flipped ? [y, x] : [x, y];
  const lines = () => shownSeries(chart).flatMap((series) => seriesOptions(chart, series));
  return {
    animation: false,
    useUTC: true,
    textStyle: { fontFamily: FONT },
    grid: { left: 4, right: chart.y.name && !chart.heat ? 60 : 26, top: up.name ? 28 : 20, bottom: across.name ? 24 : 4, containLabel: true },
    xAxis: across,
    yAxis: up,
    series: chart.heat ? heatOptions(chart) : [...lines(), annotations(chart, extents, width)],
  };
}
