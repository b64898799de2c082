// Every use of Plotly's private API; none has a public equivalent. pyproject.toml therefore bounds Plotly's version,
// and the browser tests of linked plots and of the lasso fail if one of these properties changes.
window.dimlensPlotly = {
  // Return the trace with decoded arrays. Those in plot.data are still base64.
  getTrace: (plot, name) => plot._fullData?.find((trace) => trace.name === name),

  // Convert data coordinates to pixels from the plot's top left corner.
  toPixels(plot, x, y) {
    const { xaxis, yaxis } = plot._fullLayout;
    return [xaxis._offset + xaxis.l2p(x), yaxis._offset + yaxis.l2p(y)];
  },

  fromPixels(plot, left, top) {
    const { xaxis, yaxis } = plot._fullLayout;
    return [xaxis.p2l(left - xaxis._offset), yaxis.p2l(top - yaxis._offset)];
  },

  // Return the visible [left, right, bottom, top] in data coordinates, and its [width, height] in pixels.
  getViewport(plot) {
    const { xaxis, yaxis } = plot._fullLayout;
    return { bounds: [...xaxis.range, ...yaxis.range], size: [xaxis._length, yaxis._length] };
  },

  isHovering: (plot) => Boolean(plot._hoverdata?.length),

  // Plotly would otherwise try to restore the user's lasso at the next render, and throw.
  clearLassoState(plot) {
    const userEdits = plot._fullLayout._preGUI;
    for (const name of Object.keys(userEdits)) if (name.startsWith("selections")) delete userEdits[name];
    delete plot._fullLayout._activeSelectionIndex;
  },
};
