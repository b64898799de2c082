// Client-side behavior of the result pages: URL state, point selection, and linked hover and selection across plots.
(() => {
  const getNoUpdate = () => window.dash_clientside.no_update;
  const getCallbackContext = () => window.dash_clientside.callback_context;
  const getEventRow = (event) => event?.points?.find((point) => Number.isInteger(point.customdata))?.customdata;

  window.dimlensView = {
    writeUrlParameters(path, names, values) {
      // A page that is unmounting must not write to the next page's URL. The reference bar passes a null `path`.
      if (path && location.pathname !== path) return getNoUpdate();
      const url = new URL(location.href);
      names.forEach((name, i) => {
        if (values[i] === null || values[i] === undefined || values[i] === "") url.searchParams.delete(name);
        else url.searchParams.set(name, values[i]);
      });
      history.replaceState(history.state, "", url);
      window.dispatchEvent(new Event("dimlens:url"));
      return getNoUpdate();
    },
  };

  // Plotly reports a double click as two clicks. The second reverts the stores that the first set, and selects nothing.
  let clickState = {};

  // Return the clicked row index, or undefined. `storeStates` holds the values that a double click restores.
  function consumeClick(clickData, storeStates) {
    if (clickState.isDoubleClick) return undefined;
    clickState.previousStates = storeStates;
    return getEventRow(clickData);
  }

  function handleMouseDown({ target, detail: clickCount }) {
    const isDoubleClick = clickCount > 1 && Boolean(target.closest(".dl-map, .dragcover"));
    const statesToRestore = (isDoubleClick && clickState.previousStates) || [];
    clickState = { isDoubleClick };
    for (const { id, value } of statesToRestore) {
      setTimeout(() => window.dash_clientside.set_props(id, { data: value ?? null }));
    }
  }
  document.addEventListener("mousedown", handleMouseDown, { capture: true });

  const isSearchableSelect = (element) => element.matches?.(".mantine-Select-input:read-write");

  // Highlight the text of a searchable select, so that typing replaces it.
  for (const eventType of ["focusin", "click"]) {
    document.addEventListener(eventType, ({ target }) => isSearchableSelect(target) && target.select());
  }

  // Enter in a searchable select picks the option with exactly the typed text, or else the only match.
  const POLL_INTERVAL_MS = 50;

  function selectMatch(input, searchText) {
    const listbox = document.getElementById(input.getAttribute("aria-controls"));
    if (!listbox || input.value !== searchText || input !== document.activeElement) return;
    // Options that the server provides (components/layout/color_control.py) may still be those of an earlier text.
    if ((input.dataset.searched ?? searchText) !== searchText) {
      setTimeout(selectMatch, POLL_INTERVAL_MS, input, searchText);
      return;
    }
    const options = [...listbox.querySelectorAll("[role=option]")];
    const normalizeText = (text) => text.trim().toLowerCase();
    const exactMatches = options.filter((option) => option.textContent === searchText);
    const caselessMatches = options.filter((option) => normalizeText(option.textContent) === normalizeText(searchText));
    [exactMatches, caselessMatches, options].find((matches) => matches.length === 1)?.[0].click();
  }

  function handleEnter({ key, target, isComposing }) {
    if (key !== "Enter" || isComposing || !isSearchableSelect(target)) return;
    // Mantine itself selects an option that the arrow keys have highlighted.
    const listbox = document.getElementById(target.getAttribute("aria-controls"));
    if (!listbox?.querySelector("[data-combobox-selected]")) selectMatch(target, target.value);
  }
  document.addEventListener("keydown", handleEnter, { capture: true });

  (window.dash_clientside ??= {}).view = {
    selectPoint: (clickData) => consumeClick(clickData, getCallbackContext().states_list) ?? getNoUpdate(),

    // Return the clicked row index and the key of its embedding.
    selectPointInGrid() {
      const context = getCallbackContext();
      const row = getEventRow(context.triggered[0]?.value);
      return row === undefined ? [getNoUpdate(), getNoUpdate()] : [row, context.triggered_id.map];
    },

    selectMeasure() {
      const context = getCallbackContext();
      return context.triggered[0]?.value ? context.triggered_id.measure : getNoUpdate();
    },

    markMeasure: (selectedMeasure, buttonIds) => buttonIds.map((id) => String(id.measure === selectedMeasure)),

    // Return [source, target]. The first click sets the source, and later ones the target unless `endpoint` is "source".
    selectEndpoint(clickData, _clearClicks, endpoint, source) {
      const context = getCallbackContext();
      if (context.triggered_id === "paths-clear") return [null, null];
      const row = consumeClick(clickData, context.states_list.slice(1));
      if (row === undefined) return [getNoUpdate(), getNoUpdate()];
      return endpoint === "source" || source == null ? [row, null] : [getNoUpdate(), row];
    },

    getNextEndpoint: (source) => (source == null ? "source" : "target"),

    // A slider handle at its limit sets no bound, so the filter does not hide another source's longer paths.
    filterLengths([low, high], maxLength, previousFilter) {
      const filter = low <= 1 && high >= maxLength ? null : `${low}-${high >= maxLength ? "" : high}`;
      return filter === (previousFilter ?? null) ? getNoUpdate() : filter;
    },
  };

  // Linked plots have the same rows in the same order, in their trace named "points". For those that have more
  // rows than markers, layers.js asks the server instead.
  const LINKED_PLOT_SELECTOR = ".dl-linked .js-plotly-plot";
  const getPointsTrace = (plot) => window.dimlensPlotly.getTrace(plot, "points");
  const getOtherPlots = (plot) =>
    [...document.querySelectorAll(LINKED_PLOT_SELECTOR)].filter((other) => other !== plot && getPointsTrace(other));

  // Circle [x, y], or with undefined nothing. The marker is a DOM overlay: a WebGL render per mouse move is too slow.
  function setHoverMarker(plot, position) {
    const container = plot.closest(".dl-plot");
    container.querySelector(".dl-echo")?.remove();
    if (!position) return;
    const [left, top] = window.dimlensPlotly.toPixels(plot, ...position);
    const marker = Object.assign(document.createElement("div"), { className: "dl-echo" });
    marker.style.left = `${left}px`;
    marker.style.top = `${top}px`;
    container.append(marker);
  }

  // Circle `row`, or with undefined no row.
  function markRow(plot, row) {
    if (window.dimlensLayers.getLayerKey(plot)) return window.dimlensLayers.markRow(plot, row);
    const trace = getPointsTrace(plot);
    const index = row === undefined ? -1 : trace.customdata.indexOf(row);
    setHoverMarker(plot, index < 0 ? undefined : [trace.x[index], trace.y[index]]);
  }

  function propagateHover(plot, row) {
    if (plot.matches(LINKED_PLOT_SELECTOR)) getOtherPlots(plot).forEach((other) => markRow(other, row));
  }
  Object.assign(window.dimlensView, { setHoverMarker, propagateHover });

  async function applySelection(plot, pointIndices) {
    // An earlier lasso on this plot would reselect its own points.
    if (plot.layout.selections?.length) await window.Plotly.relayout(plot, { selections: [] });
    const selectedpoints = [pointIndices?.length ? pointIndices : null];
    await window.Plotly.restyle(plot, { selectedpoints }, [getPointsTrace(plot).index]);
  }

  // The plot under the pointer. Selection events of the other plots only result from applySelection.
  let activePlot;

  function propagateSelection(plot, event) {
    if (plot !== activePlot) return;
    for (const linkedPlot of [plot, ...getOtherPlots(plot)]) {
      window.Plotly.Fx.unhover(linkedPlot);
      setHoverMarker(linkedPlot);
    }
    if (window.dimlensLayers.getLayerKey(plot)) return window.dimlensLayers.shareLasso(plot, event?.selections);
    const pointIndices = event?.points?.filter(({ data }) => data.name === "points").map((point) => point.pointIndex);
    getOtherPlots(plot).forEach((other) => applySelection(other, pointIndices));
  }

  const plotsWithListeners = new WeakSet();
  document.addEventListener("pointerover", ({ target }) => {
    const plot = target.closest?.(LINKED_PLOT_SELECTOR);
    if (!plot?.on) return;
    activePlot = plot;
    if (plotsWithListeners.has(plot)) return;
    plotsWithListeners.add(plot);
    plot.on("plotly_hover", (event) => propagateHover(plot, getEventRow(event)));
    plot.on("plotly_unhover", () => propagateHover(plot));
    // After a drag, Plotly emits no unhover when the pointer leaves.
    plot.addEventListener("pointerleave", () => {
      window.Plotly.Fx.unhover(plot);
      propagateHover(plot);
    });
    // Plotly reports a click as a selection without a polygon.
    plot.on("plotly_selected", (event) => event?.selections?.length && propagateSelection(plot, event));
    plot.on("plotly_deselect", () => propagateSelection(plot));
  });
})();
