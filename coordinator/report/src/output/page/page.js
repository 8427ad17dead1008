// Puts each chart on the page, with its legend, its tooltip and the buttons that save it. Text from
// a run is only ever set as text.
"use strict";

const SAVED = { width: 900, legend: 230, margin: 16 };

function make(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text ?? "" });
}

function swatch(color, style) {
  const element = make("i", `swatch ${style ?? ""}`);
  element.style.color = color;
  return element;
}

function heightOf(chart) {
  if (chart.heat) return 60 + 30 * chart.y.categories.length + (chart.y.name ? 14 : 0);
  if (chart.is_flipped) return 64 + (chart.x.categories.length > 12 ? 22 : 38) * chart.x.categories.length;
  return { small: 180, usual: 230, wide: 400 }[chart.size];
}

function tooltip(chart) {
  // Lines that share their x values are read together.
  const isByPoint = chart.heat || chart.y.name || chart.series.some((it) => it.style === "dots");
  return {
    trigger: isByPoint ? "item" : "axis",
    confine: true,
    backgroundColor: theme("card"),
    borderColor: theme("rule"),
    textStyle: { color: theme("text"), fontSize: 12 },
    formatter(hovered) {
      const box = make("div", "tip");
      for (const [text, color] of tooltipLines(chart, hovered)) {
        box.appendChild(make("div", "", text)).prepend(color ? swatch(color) : "");
      }
      return box.children.length ? box : "";
    },
  };
}

/** The chart as a file that stands alone: with its title, what was tested, a legend and a caption. */
function picture(chart, kind) {
  const { width, margin } = SAVED;
  const names = chart.has_legend && chart.series.length > 1 ? shownSeries(chart) : [];
  const key = keyOf(chart).join("    ");
  const small = { fill: theme("faint"), font: `12px ${FONT}`, lineHeight: 16 };
  const wrapped = (text, style) => ({ text, width: width - 2 * margin, overflow: "break", ...style });
  const above = [
    wrapped(chart.title, { fill: theme("text"), font: `600 16px ${FONT}`, lineHeight: 22 }),
    wrapped([chart.section, document.querySelector("h1").textContent].filter(Boolean).join(" · "), small),
  ];
  const below = [key, chart.caption].filter(Boolean).map((text) => wrapped(text, small));
  let top = margin;
  const place = (style) => {
    const element = { type: "text", x: margin, y: top, style };
    top += new echarts.graphic.Text({ style: { ...style } }).getBoundingRect().height + 2;
    return element;
  };
  const graphic = above.map(place);
  const plot = { top, height: Math.max(heightOf(chart), chart.heat ? 0 : 380, 20 * names.length + 20) };
  names.forEach((series, index) => {
    const [x, y] = [width - SAVED.legend, plot.top + 28 + 20 * index];
    const lineDash = { dashed: [5, 3], dotted: [2, 2] }[series.style];
    const isPale = ["highlight", "region"].includes(series.style);
    const style = { stroke: colorOf(series), lineWidth: lineDash ? 2 : isPale ? 10 : 4, lineDash, opacity: isPale ? 0.3 : 1 };
    const text = { ...small, text: series.name, width: SAVED.legend - 40, overflow: "truncate", verticalAlign: "middle" };
    graphic.push({ type: "line", shape: { x1: x, y1: y, x2: x + 16, y2: y }, style });
    graphic.push({ type: "text", x: x + 22, y, style: text });
  });
  top += plot.height + 8;
  graphic.push(...below.map(place));
  const height = Math.ceil(top + margin);

  const beside = names.length ? SAVED.legend : margin;
  const options = chartOptions(chart, width - beside);
  const { grid } = options;
  const bottom = height - plot.top - plot.height + grid.bottom;
  Object.assign(grid, { left: margin, right: beside + grid.right, top: plot.top + grid.top + 8, bottom });
  const holder = make("div", "");
  const view = echarts.init(holder, null, { renderer: kind === "svg" ? "svg" : "canvas", width, height });
  view.setOption({ ...options, graphic, backgroundColor: theme("card") });
  // The browser's own serializer escapes all text.
  const url =
    kind === "svg"
      ? `data:image/svg+xml;charset=utf-8,${encodeURIComponent(new XMLSerializer().serializeToString(holder.querySelector("svg")))}`
      : view.getDataURL({ type: "png", pixelRatio: 2 });
  view.dispose();
  return url;
}

function saveButtons(chart) {
  const buttons = make("span", "save");
  for (const kind of ["svg", "png"]) {
    const button = buttons.appendChild(make("button", "", kind.toUpperCase()));
    button.title = `Save this chart as ${kind.toUpperCase()}`;
    button.onclick = () => {
      const name = chart.title.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 80);
      Object.assign(make("a", ""), { href: picture(chart, kind), download: `${name}.${kind}` }).click();
    };
  }
  return buttons;
}

/** A button for each series, which shows or hides it, and the key to the markers. */
function fillLegend(legend, chart, redraw) {
  const isNeeded = chart.series.length > 1 || chart.series[0].color === "bad" || chart.series[0].style === "bar";
  const buttons = (isNeeded && chart.has_legend ? chart.series : []).map((series) => {
    const button = make("button", "", series.name);
    button.prepend(swatch(colorOf(series), series.style));
    button.setAttribute("aria-pressed", !series.is_hidden);
    button.title = series.is_hidden ? "Show" : "Hide";
    button.onclick = () => {
      series.is_hidden = !series.is_hidden && shownSeries(chart).length > 1;
      redraw();
      legend.children[chart.series.indexOf(series)].focus();
    };
    return button;
  });
  const key = keyOf(chart).map((text) => make("span", "", text));
  legend.replaceChildren(...buttons, ...key);
}

/** Gives the function that draws the chart. */
function mount(element) {
  const chart = parseChart(element.nextElementSibling.textContent);
  chart.section = element.closest("section")?.querySelector("h2").textContent;
  const legend = make("div", "legend");
  element.style.height = `${heightOf(chart)}px`;
  element.before(legend);
  element.parentElement.prepend(saveButtons(chart));
  const zooms = chart.x.unit === "run_time";
  let view;
  let drawnWidth;
  const draw = () => {
    fillLegend(legend, chart, draw);
    // A folded chart has no width until it is opened.
    const width = (drawnWidth = element.clientWidth) || 500;
    if (view) {
      view.resize({ width });
    } else {
      view = echarts.init(element, null, { width, height: heightOf(chart) });
      view.getZr().on("dblclick", () => view.dispatchAction({ type: "dataZoom", start: 0, end: 100 }));
      new ResizeObserver(() => element.clientWidth !== drawnWidth && requestAnimationFrame(draw)).observe(element);
    }
    // Dragging to zoom needs the toolbox, but not its buttons.
    const toolbox = { top: -100, feature: { dataZoom: { yAxisIndex: "none", filterMode: "none" } } };
    view.setOption({ ...chartOptions(chart, width), tooltip: tooltip(chart), ...(zooms && { toolbox }) }, true);
    if (zooms) {
      view.group = "timeline";
      view.dispatchAction({ type: "takeGlobalCursor", key: "dataZoomSelect", dataZoomSelectActive: true });
    }
    element.dataset.drawn = view.getZr().storage.getDisplayList(true).length > 0;
  };
  return draw;
}

/** Draws from the top down, a few charts at a time, so that the page can be read meanwhile. */
function drawAll(pending) {
  const until = performance.now() + 60;
  while (pending.length && performance.now() < until) pending.shift()();
  if (pending.length) setTimeout(drawAll, 0, pending);
  else document.body.dataset.drawnMs = Math.round(performance.now());
}

const drawers = Array.from(document.querySelectorAll(".chart"), mount);
echarts.connect("timeline");
drawAll([...drawers]);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  themeValues.clear();
  drawAll([...drawers]);
});
