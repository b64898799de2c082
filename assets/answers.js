// Client-side event handlers of the verdict, /explore and the Download menu.
(() => {
  const setStore = (storeId, data) => window.dash_clientside.set_props(storeId, { data });
  // A lasso is stored in the URL, so its polygon is subsampled to this many vertices.
  const MAX_VERTEX_COUNT = 80;

  document.addEventListener("click", (event) => {
    const { target } = event;
    const storeSetter = target.closest("[data-store]");
    if (storeSetter) setStore(storeSetter.dataset.store, JSON.parse(storeSetter.dataset.value));

    const query = new URLSearchParams(location.search);
    const menuItem = target.closest("[data-download]");
    if (menuItem) {
      const ends = location.pathname === "/paths" ? { point: query.get("point"), target: query.get("target") } : {};
      setStore("download-wanted", { kind: menuItem.dataset.download, map: query.get("map"), ...ends, at: Date.now() });
    }

    // The other URL parameters are preserved, so each tab restores its state.
    const tabLink = target.closest(".dl-tabs a");
    if (tabLink && !(event.metaKey || event.ctrlKey || event.shiftKey)) {
      event.preventDefault();
      query.set("tab", new URL(tabLink.href).searchParams.get("tab"));
      window.dimlens.navigateTo(`${tabLink.pathname}?${query}`);
    }
  });

  // Return the polygon as "x0,y0,x1,y1,…".
  function formatPolygon({ x, y }) {
    const vertexCount = Math.min(x.length, MAX_VERTEX_COUNT);
    const vertexIndices = Array.from({ length: vertexCount }, (_, i) => Math.floor((i * x.length) / vertexCount));
    return vertexIndices.flatMap((i) => [x[i], y[i]].map((value) => +value.toFixed(5))).join();
  }

  // The server colors the selection, so Plotly's own dimming and outline are removed.
  function clearSelection(plot) {
    if (!plot.layout?.selections?.length) return;
    window.dimlensPlotly.clearLassoState(plot);
    window.Plotly.update(plot, { selectedpoints: null }, { selections: [] });
  }

  // Dash's selectedData is unusable here: the render that follows a lasso overwrites its polygon.
  const plotsWithListeners = new WeakSet();
  document.addEventListener("pointerover", ({ target }) => {
    const plot = target.closest?.("#regions-plot .js-plotly-plot");
    if (!plot?.on || plotsWithListeners.has(plot)) return;
    plotsWithListeners.add(plot);
    plot.on("plotly_selected", (event) => {
      if (!event?.lassoPoints) return;
      setStore("regions-lasso", formatPolygon(event.lassoPoints));
      setTimeout(() => clearSelection(plot));
    });
    // Dash may have copied the polygon before it was cleared, and then restores it with the next figure.
    plot.on("plotly_afterplot", () => setTimeout(() => clearSelection(plot)));
  });

  (window.dash_clientside ??= {}).answers = {
    startDownload(link) {
      if (!link) return;
      // In a cross-site frame, Chromium sends the partitioned cookie with a navigation but not with <a download>.
      if (window.top !== window) location.assign(link.url);
      else Object.assign(document.createElement("a"), { href: link.url, download: "" }).click();
    },

    selectPair: (groupNames) => groupNames ?? [window.dash_clientside.no_update, window.dash_clientside.no_update],

    // Synchronize the two selections with the class dropdowns that display them.
    syncSelections(selectionA, selectionB, classA, classB, lasso) {
      const { callback_context: context, no_update: noUpdate } = window.dash_clientside;
      const previousValues = [selectionA, selectionB, classA, classB];
      const triggerId = context.triggered_id;
      if (triggerId === "regions-clear") selectionA = selectionB = null;
      if (triggerId === "regions-a-class") selectionA = classA;
      if (triggerId === "regions-b-class") selectionB = classB;
      if (triggerId === "regions-valid-lasso" && lasso) {
        const [side, lassoSelection] = lasso;
        if (side === "A") selectionA = lassoSelection;
        else selectionB = lassoSelection;
      }
      const selections = [selectionA, selectionB];
      const classValues = selections.map((selection) => (selection?.startsWith?.("class:") ? selection : null));
      const isUnchanged = (value, i) => (value ?? null) === (previousValues[i] ?? null);
      return [...selections, ...classValues].map((value, i) => (isUnchanged(value, i) ? noUpdate : value));
    },
  };
})();
