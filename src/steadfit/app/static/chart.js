// The readings, the curve and the residuals, drawn by Plotly.

const [MUTED, FAINT, RED] = ["#5b6875", "#eef1f4", "#c2410c"];
const CONFIG = { displayModeBar: false, responsive: true, showTips: false, doubleClick: false };
const SYMBOLS = { "-1": "triangle-down-open", 0: "circle", 1: "triangle-up-open" };
// On a probability plot, a life lies along x.
const LIFE_SYMBOLS = { "-1": "triangle-left-open", 0: "circle", 1: "triangle-right-open" };
// Beyond this many, points are a crowd.
const CROWD = 300;

/** Plotly reads some tags and entities in its labels. */
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** An axis's layout, and where a value stands on it. On a logarithmic one, zero gets a place of its own. */
function axis({ name, low, high, least }, label) {
  const layout = { ...look(), title: { text: escaped(label || name), standoff: 10 } };
  if (least == null)
    return { layout: { ...layout, type: "linear", range: padded(low, high) }, at: (values) => values };
  const first = Math.floor(Math.log10(least));
  // The axis is linear from zero to `edge`, and broken there.
  const edge = least / 1.5;
  const zero = edge / Math.max(high / least, 10) ** 0.1;
  const nearZero = (value) => (low ? Math.max(value, low / 1e3) : zero * (edge / zero) ** (Math.max(value, 0) / edge));
  const range = padded(Math.log10(low || zero), Math.log10(high));
  const step = Math.ceil((range[1] - first) / 8);
  const digits = range[1] - range[0] < 3 ? [1, 2, 5] : [1];
  const ticks = [];
  for (let power = first; power <= range[1]; power += step)
    ticks.push(...digits.map((digit) => Number(`${digit}e${power}`)).filter((tick) => tick >= edge));
  const ticktext = ticks.map((tick) => (tick < 1e-3 || tick > 1e5 ? tick.toExponential() : String(tick)));
  const marks = low
    ? { tickvals: ticks, ticktext }
    : { tickvals: [zero, nearZero(0.6 * edge), ...ticks], ticktext: ["0", "//", ...ticktext] };
  return {
    layout: { ...layout, type: "log", range, ...(range[1] - range[0] > 0.7 ? marks : {}) },
    at: (values) => values.map((value) => (value == null || value >= edge ? value : nearZero(value))),
    zero: low ? 0 : zero,
  };
}

function look() {
  return {
    gridcolor: FAINT,
    linecolor: MUTED,
    showline: true,
    zeroline: false,
    ticks: "outside",
    ticklen: 4,
    tickcolor: MUTED,
    exponentformat: "power",
  };
}

function padded(low, high) {
  const room = 0.06 * (high - low) || 0.1 * Math.abs(low) || 1;
  return [low - room, high + room];
}

function curveTraces({ x, y, colour, confidence, prediction }, across, up, count) {
  const along = across.at(x);
  const line = { type: "scatter", mode: "lines", hoverinfo: "skip", showlegend: false };
  const band = ([lower, upper], opacity) => ({
    ...line,
    x: [...along, ...along.toReversed()],
    y: up.at([...lower, ...upper.toReversed()]),
    fill: "toself",
    fillcolor: colour + opacity,
    line: { width: 0 },
    connectgaps: true,
  });
  return [
    count === 1 && band(prediction, "14"),
    band(confidence, count > 4 ? "12" : "38"),
    { ...line, x: along, y: up.at(y), line: { color: colour, width: 2 } },
  ];
}

/** `text` holds each point's own values, as its place may differ: zero's does on a logarithmic axis. */
function pointTrace({ row, x, y, text }, more) {
  const hovertemplate = "row %{customdata}: %{text}<extra></extra>";
  return {
    type: "scatter",
    mode: "markers",
    x,
    y,
    customdata: row,
    text,
    hovertemplate,
    showlegend: false,
    ...more,
  };
}

function placed(points, across, up, kind) {
  const short = (value) => Number(value?.toPrecision(6));
  const text = points.x.map((x, i) => (kind === "probability" ? `${short(x)}` : `${short(x)}, ${short(points.y[i])}`));
  return { row: points.row, x: across.at(points.x), y: up.at(points.y), text };
}

/** A series's points on one of the two panels, as traces and shapes. */
function dots(one, points, yaxis, { kind, n_points }) {
  const [crowded, symbols] = [n_points > CROWD, kind === "probability" ? LIFE_SYMBOLS : SYMBOLS];
  const marker = (kept, size) => ({
    color: kept.map((i) => (one.outlying?.[i] ? RED : one.colour)),
    symbol: kept.map((i) => symbols[one.side[i]]),
    size,
    opacity: 0.8,
  });
  const all = [...points.x.keys()].filter((i) => points.x[i] != null && points.y[i] != null);
  const isMarked = (i) => !crowded || one.outlying?.[i] || one.side[i];
  const [marked, plain] = [all.filter(isMarked), all.filter((i) => !isMarked(i))];
  const only = (kept) =>
    Object.fromEntries(Object.entries(points).map(([key, values]) => [key, kept.map((i) => values[i])]));
  const traces = [
    marked.length > 0 &&
      pointTrace(only(marked), { yaxis, marker: marker(marked, yaxis === "y" && !crowded ? 7 : 6) }),
    // An element for each point of a crowd would take most of a keystroke's time. So the crowd is
    // one path of dots, and this unseen trace answers the pointer.
    plain.length > 0 && pointTrace(only(plain), { yaxis, mode: "none", hoverlabel: { bgcolor: one.colour } }),
  ];
  const path = plain.map((i) => `M${points.x[i]},${points.y[i]}Z`).join("");
  const shape = {
    type: "path",
    path,
    xref: "x",
    yref: yaxis,
    layer: "between",
    opacity: 0.45,
    line: { color: one.colour, width: 3.5 },
  };
  return { traces, shapes: path ? [shape] : [] };
}

function marks(chart, across, up) {
  const alone = chart.series.length === 1;
  const [curves, typical, panels] = [[], [], []];
  for (const one of chart.series) {
    const points = placed(one, across, up, chart.kind);
    if (one.curve) curves.push(...curveTraces(one.curve, across, up, chart.series.length));
    if (one.population)
      typical.push({
        type: "scatter",
        mode: "lines",
        x: across.at(one.population.x),
        y: up.at(one.population.y),
        name: "population",
        showlegend: one === chart.series.findLast((other) => other.population),
        legendrank: 2000,
        line: { color: "#1c2733", width: 2, dash: "dash" },
        hoverinfo: "skip",
      });
    if (!alone)
      curves.push({
        type: "scatter",
        mode: "markers",
        x: [null],
        y: [null],
        name: escaped(one.name),
        marker: { color: one.colour, size: 8 },
      });
    panels.push(dots(one, points, "y", chart));
    if (one.residual) panels.push(dots(one, { ...points, y: one.residual }, "y2", chart));
  }
  if (chart.column == null) {
    const ends = [chart.x.low, chart.x.high];
    curves.push({
      type: "scatter",
      mode: "lines",
      x: ends,
      y: ends,
      line: { color: "#1f6fb2" },
      hoverinfo: "skip",
      showlegend: false,
    });
  }
  const marker = { symbol: "x-thin", size: 7, line: { color: "#8793a0", width: 1.6 } };
  const aside =
    chart.left_out?.x.length > 0 &&
    pointTrace(placed(chart.left_out, across, up), {
      marker,
      name: "left out",
      showlegend: true,
      meta: "left out",
    });
  return {
    traces: [...curves, ...typical, ...panels.flatMap((one) => one.traces), aside].filter(Boolean),
    shapes: panels.flatMap((one) => one.shapes),
  };
}

/** `on` has `point(row)`, `leftOut(entry)` and `range(column, low, high)`. */
export function chartIn(element, on) {
  let drawn = {};
  let zoom = 0;
  let selections = 0;

  function draw(chart, { x_label, y_label }, dragging) {
    const [across, up] = [axis(chart.x, x_label), axis(chart.y, y_label)];
    if (chart.kind === "nyquist") up.layout.scaleanchor = "x";
    if (chart.kind === "probability")
      Object.assign(up.layout, { tickvals: Object.values(chart.y_ticks), ticktext: Object.keys(chart.y_ticks) });
    const below = chart.residual_name !== undefined;
    const { traces, shapes } = marks(chart, across, up);
    const layout = {
      shapes,
      margin: { l: 68, r: 14, t: 30, b: 50 },
      font: { family: getComputedStyle(element).fontFamily, size: 12, color: "#3b4754" },
      xaxis: { ...across.layout, anchor: below ? "y2" : "y" },
      yaxis: { ...up.layout, domain: [below ? 0.27 : 0, 1] },
      yaxis2: {
        ...look(),
        domain: [0, 0.21],
        title: { text: escaped(chart.residual_name ?? "") },
        zeroline: true,
        zerolinecolor: "#1f6fb2",
        nticks: 4,
        visible: below,
      },
      legend: {
        title: { text: chart.series.length > 1 ? escaped(chart.legend_title) : "" },
        orientation: "h",
        x: 0,
        y: 1,
        yanchor: "bottom",
        itemclick: false,
        itemdoubleclick: false,
      },
      dragmode: dragging === "zoom" || chart.column == null || chart.kind !== "curve" ? "zoom" : "select",
      selectdirection: "h",
      hovermode: "closest",
      // The user's zoom stays while these do.
      uirevision: JSON.stringify([chart.x.name, chart.y.name, across.layout.type, up.layout.type, zoom]),
      selectionrevision: selections,
    };
    const isFirst = !drawn.chart;
    drawn = { chart, across, again: () => draw(chart, { x_label, y_label }, dragging) };
    Plotly.react(element, traces, layout, CONFIG);
    if (isFirst) listen();
  }

  function listen() {
    element.on("plotly_click", ({ points: [point] }) => {
      if (point.data.meta) on.leftOut(drawn.chart.left_out.cause[point.pointIndex]);
      else on.point(point.customdata);
    });
    element.on("plotly_selected", (event) => {
      if (!event?.range?.x) return;
      const [low, high] = event.range.x.toSorted((a, b) => a - b);
      const holdsPoints = drawn.chart.series.some((one) =>
        drawn.across.at(one.x).some((x) => low <= x && x <= high),
      );
      if (holdsPoints) on.range(drawn.chart.column, low <= drawn.across.zero ? 0 : low, high);
      selections += 1;
      setTimeout(() => drawn.again()); // without the rectangle
    });
  }

  const resizing = new ResizeObserver(
    () => drawn.chart && element.offsetWidth && Plotly.Plots.resize(element),
  );
  resizing.observe(element);
  return {
    draw,
    resetZoom() {
      zoom += 1;
      drawn.again?.();
    },
    close() {
      resizing.disconnect();
      Plotly.purge(element);
    },
  };
}
