// Plots with more rows than markers. The server (components/server/layers.py) draws the rows in view after each zoom,
// and finds the row under the pointer.
(() => {
  const PLOT_SELECTOR = ".dl-plot .js-plotly-plot";
  const IMAGE_NAME = "density"; // DENSITY_IMAGE_NAME in components/figures/images.py
  // In pixels.
  const HOVER_RADIUS = 12;
  const MAX_CLICK_MOVEMENT = 4;
  const TOOLTIP_OFFSET = 12;
  // The time that a page gets to store its layers again.
  const EXPIRY_DELAY_MS = 1500;
  const MAX_ATTEMPT_COUNT = 5;

  const getLayerMeta = (plot) => plot.data?.find((trace) => trace.name === "points")?.meta;
  const getLayerKey = (plot) => getLayerMeta(plot)?.layerKey;

  let pendingRefresh;
  function refreshPage() {
    if (!pendingRefresh) window.dash_clientside.set_props("refresh", { data: Date.now() });
    pendingRefresh ??= new Promise((resolve) => setTimeout(resolve, EXPIRY_DELAY_MS)).then(() => (pendingRefresh = null));
    return pendingRefresh;
  }

  // Return the server's response, or undefined if there is none. shell.js reports a server that is unreachable.
  async function fetchLayer(key, route, fields) {
    const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(fields) };
    for (let attempt = 0; attempt < MAX_ATTEMPT_COUNT; attempt++) {
      const result = await fetch(`/layers/${key}/${route}`, options)
        .then((response) => (response.ok ? response.json() : undefined))
        .catch(() => undefined);
      if (!result?.isExpired) return result;
      await refreshPage();
    }
  }

  // Return a function that runs `task(plot, argument)` for one call per plot at a time, and skips superseded calls.
  // The task's third argument returns the arguments of the waiting calls, of which there is at most one.
  function serializeCalls(task) {
    const queues = new WeakMap();
    return async (plot, argument) => {
      const isRunning = queues.has(plot);
      queues.set(plot, [argument]);
      if (isRunning) return;
      try {
        while (queues.get(plot).length) await task(plot, queues.get(plot).pop(), () => queues.get(plot));
      } finally {
        queues.delete(plot);
      }
    };
  }

  // Views

  // The lasso that linked plots share: { plot, polygons }.
  let lasso;

  // Return the fields of the request for what `plot` should show. They are empty for the overview.
  function getViewFields(plot) {
    const { bounds, size } = window.dimlensPlotly.getViewport(plot);
    const [left, right, bottom, top] = getLayerMeta(plot).bounds;
    const showsAll = bounds[0] <= left && bounds[1] >= right && bounds[2] <= bottom && bounds[3] >= top;
    const hasLasso = lasso?.plot.isConnected && plot.closest(".dl-linked");
    return {
      ...(showsAll ? {} : { bounds: bounds.map((value) => +value.toPrecision(7)), size: size.map(Math.round) }),
      ...(hasLasso ? { lassoKey: getLayerKey(lasso.plot), polygons: lasso.polygons } : {}),
    };
  }

  // Update the figure in Dash's store, to which the page's next patch applies. A graph without an id gets no patches.
  function applyView(plot, { traces, images }, meta) {
    const graphId = plot.closest(".dash-graph").id;
    const id = graphId.startsWith("{") ? JSON.parse(graphId) : graphId;
    const figure = id ? window.dash_component_api.getLayout(id)?.props.figure : plot;
    if (!figure || getLayerKey(figure) !== meta.layerKey) return;
    const data = figure.data.map((trace) => {
      const replacement = trace.name && traces.find(({ name }) => name === trace.name);
      return replacement ? { ...replacement, type: trace.type, ...(trace.meta && { meta }) } : trace;
    });
    const otherImages = figure.layout.images.filter(({ name }) => name !== IMAGE_NAME);
    const layout = { ...figure.layout, images: [...otherImages, ...images] };
    if (id) window.dash_clientside.set_props(id, { figure: { data, layout } });
    else window.Plotly.react(plot, data, layout);
  }

  const updateView = serializeCalls(async (plot) => {
    if (!plot.isConnected || !getLayerKey(plot)) return;
    const meta = getLayerMeta(plot);
    const fields = getViewFields(plot);
    const viewId = JSON.stringify(fields);
    if (viewId === (meta.viewId ?? "{}")) return;
    const view = await fetchLayer(meta.layerKey, "view", fields);
    const isCurrent = plot.isConnected && getLayerKey(plot) && viewId === JSON.stringify(getViewFields(plot));
    if (!view || !isCurrent) return;
    applyView(plot, view, { ...meta, viewId });
    // Dash renders asynchronously. Until then, a waiting call would repeat the request.
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  });

  // Hover and click

  const getLinkedPlots = () => [...document.querySelectorAll(".dl-linked .js-plotly-plot")].filter(getLayerKey);
  const isOverMarker = (plot) => window.dimlensPlotly.isHovering(plot);

  function fetchRowAt(plot, { clientX, clientY }) {
    const box = plot.getBoundingClientRect();
    const [x, y] = [clientX - box.left, clientY - box.top];
    const position = window.dimlensPlotly.fromPixels(plot, x, y);
    const radius = window.dimlensPlotly.fromPixels(plot, x + HOVER_RADIUS, y)[0] - position[0];
    return fetchLayer(getLayerKey(plot), "row", { position, radius });
  }

  function showTooltip(plot, { position, text }) {
    const [x, y] = window.dimlensPlotly.toPixels(plot, ...position);
    // The server escapes the user's text in this markup.
    const tooltip = Object.assign(document.createElement("div"), { className: "dl-tooltip", innerHTML: text });
    plot.closest(".dl-plot").append(tooltip);
    const clamp = (value, limit) => `${Math.max(0, Math.min(value, limit))}px`;
    const left = x > plot.clientWidth / 2 ? x - TOOLTIP_OFFSET - tooltip.offsetWidth : x + TOOLTIP_OFFSET;
    tooltip.style.left = clamp(left, plot.clientWidth - tooltip.offsetWidth);
    tooltip.style.top = clamp(y - tooltip.offsetHeight / 2, plot.clientHeight - tooltip.offsetHeight);
  }

  // Show the row in a response of the route "row", or with undefined no row.
  function setHoveredRow(plot, result) {
    plot.closest(".dl-plot")?.querySelector(".dl-tooltip")?.remove();
    window.dimlensView.setHoverMarker(plot, result?.position);
    if (result?.text) showTooltip(plot, result);
    if (!isOverMarker(plot)) window.dimlensView.propagateHover(plot, result?.row);
  }

  // `event` is null once the pointer has left.
  const updateHover = serializeCalls(async (plot, event, getWaitingCalls) => {
    const result = event && !isOverMarker(plot) ? await fetchRowAt(plot, event) : undefined;
    const isObsolete = getWaitingCalls()[0] === null || isOverMarker(plot);
    if (plot.isConnected) setHoveredRow(plot, isObsolete ? undefined : result);
  });

  const markRow = serializeCalls(async (plot, row) => {
    const result = row === undefined ? undefined : await fetchLayer(getLayerKey(plot), "row", { row });
    if (plot.isConnected) window.dimlensView.setHoverMarker(plot, result?.position);
  });

  // Plotly reports only the clicks on markers. It covers the page while the button is down, hence the document.
  function handlePointerDown(plot, downEvent) {
    if (downEvent.button !== 0 || !downEvent.target.closest(".nsewdrag")) return;
    let isReported = false;
    const markReported = () => (isReported = true);
    plot.on("plotly_click", markReported);
    const handlePointerUp = async ({ clientX, clientY }) => {
      const isClick = Math.hypot(clientX - downEvent.clientX, clientY - downEvent.clientY) <= MAX_CLICK_MOVEMENT;
      const result = isClick ? await fetchRowAt(plot, downEvent) : undefined;
      plot.removeListener?.("plotly_click", markReported);
      if (!isReported && result?.position) plot.emit?.("plotly_click", { points: [{ customdata: result.row }] });
    };
    document.addEventListener("pointerup", handlePointerUp, { once: true, capture: true });
  }

  const plotsWithListeners = new WeakSet();
  function addListeners(plot) {
    if (plotsWithListeners.has(plot)) return;
    plotsWithListeners.add(plot);
    for (const eventType of ["plotly_afterplot", "plotly_relayout"]) plot.on(eventType, () => updateView(plot));
    plot.on("plotly_hover", () => updateHover(plot, null));
    plot.addEventListener("mousemove", (event) => getLayerKey(plot) && updateHover(plot, event.buttons ? null : event));
    for (const eventType of ["pointerleave", "wheel"]) {
      plot.addEventListener(eventType, () => updateHover(plot, null), { capture: true, passive: true });
    }
    plot.addEventListener("pointerdown", (event) => getLayerKey(plot) && handlePointerDown(plot, event));
  }

  for (const eventType of ["pointerover", "pointermove", "focusin"]) {
    document.addEventListener(eventType, ({ target }) => {
      const plot = target.closest?.(PLOT_SELECTOR);
      if (plot?.on && getLayerKey(plot)) addListeners(plot);
    });
  }

  window.dimlensLayers = {
    getLayerKey,
    markRow,

    // Highlight in all linked plots the rows in `selections`, which are Plotly's lasso paths on `plot`.
    shareLasso(plot, selections = []) {
      const polygons = selections.filter(({ path }) => path).map(({ path }) => path.match(/[^MLZ,]+/g).map(Number));
      lasso = polygons.length ? { plot, polygons } : undefined;
      for (const linkedPlot of getLinkedPlots()) {
        addListeners(linkedPlot);
        updateView(linkedPlot);
      }
    },
  };
})();
