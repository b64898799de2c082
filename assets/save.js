// Adds SVG and PNG export buttons to every plot. The file includes the title, the legend and the reference space.
(() => {
  // In pixels.
  const WIDTH = 900;
  const MARGIN = 16;
  const LINE_HEIGHT = 20;
  const COLOR_BAR_WIDTH = 260;
  const TEXT_COLOR = "#1b1f29";
  const FONT = "13px sans-serif";
  const PNG_SCALE = 2;

  function appendElement(parent, tag, attributes, text) {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    if (text !== undefined) element.textContent = text;
    parent?.append(element);
    return element;
  }

  const textContext = Object.assign(document.createElement("canvas").getContext("2d"), { font: FONT });
  const measureTextWidth = (text) => textContext.measureText(text).width;

  // Draw the marker of a legend entry: a dot, or the audit's line, cross or circle.
  function drawSymbol(svg, classList, color, x, y) {
    const stroke = { stroke: color, "stroke-width": 2, fill: "none" };
    if (classList.contains("dl-stroke")) {
      const dashArray = classList.contains("dl-stroke-dot") ? "2 2" : classList.contains("dl-stroke-dash") ? "5 2" : "none";
      appendElement(svg, "path", { d: `M${x - 6},${y}h12`, "stroke-dasharray": dashArray, ...stroke });
    } else if (classList.contains("dl-cross")) {
      appendElement(svg, "path", { d: `M${x - 4},${y - 4}l8,8m0,-8l-8,8`, ...stroke });
    } else {
      const style = classList.contains("dl-ring") ? stroke : { fill: color };
      appendElement(svg, "circle", { cx: x, cy: y, r: 4.5, ...style });
    }
  }

  // The next three functions draw from the baseline `y`, and return the next free baseline.

  function drawColorBar(svg, colorBar, y) {
    const title = colorBar.previousSibling.textContent;
    const left = MARGIN + measureTextWidth(title) + 12;
    appendElement(svg, "text", { x: MARGIN, y }, title);
    const colors = getComputedStyle(colorBar.firstChild).backgroundImage.match(/rgba?\([^)]*\)/g);
    const gradient = appendElement(svg, "linearGradient", { id: `ramp-${y}` });
    colors.forEach((color, i) => {
      appendElement(gradient, "stop", { offset: i / (colors.length - 1), "stop-color": color });
    });
    appendElement(svg, "rect", { x: left, y: y - 9, width: COLOR_BAR_WIDTH, height: 9, fill: `url(#ramp-${y})` });
    for (const tick of colorBar.querySelectorAll("span")) {
      const fraction = parseFloat(tick.style.left) / 100;
      const anchor = { 0: "start", 1: "end" }[fraction] ?? "middle";
      const attributes = { x: left + COLOR_BAR_WIDTH * fraction, y: y + 15, "font-size": 11, "text-anchor": anchor };
      appendElement(svg, "text", attributes, tick.textContent);
    }
    return y + 2 * LINE_HEIGHT;
  }

  function drawWrappedItems(svg, items, y) {
    let x = MARGIN;
    for (const { text, color, classList } of items) {
      const indent = color ? 14 : 0;
      if (x > MARGIN && x + indent + measureTextWidth(text) > WIDTH - MARGIN) [x, y] = [MARGIN, y + LINE_HEIGHT];
      if (color) drawSymbol(svg, classList, color, x + 5, y - 4.5);
      appendElement(svg, "text", { x: x + indent, y }, text);
      x += indent + measureTextWidth(text) + 14;
    }
    return items.length ? y + LINE_HEIGHT : y;
  }

  function drawLegends(svg, card, y) {
    for (const colorBar of card?.querySelectorAll(".dl-key .dl-scale") ?? []) y = drawColorBar(svg, colorBar, y);
    const swatches = [...(card?.querySelectorAll(".dl-key .dl-swatch") ?? [])];
    const items = swatches.map(({ textContent, firstChild: symbol }) => ({
      text: textContent,
      color: getComputedStyle(symbol).backgroundColor,
      classList: symbol.classList,
    }));
    return drawWrappedItems(svg, items, y);
  }

  // Return an item for each text of the reference bar and each caveat of the plot.
  function getFooterItems(plot) {
    const elements = [...document.querySelectorAll(".shell-facts > *")].filter((element) => element.textContent);
    const texts = elements.map((element) => {
      const hasShortTooltip = element.matches("span[title]") && element.title.length < 80;
      return element.textContent.replace(/\s*▾$/, "") + (hasShortTooltip ? ` (${element.title})` : "");
    });
    return [...texts, ...(plot.layout.meta?.caveats ?? [])].map((text) => ({ text }));
  }

  // Return the export as SVG source. If `format` is "png", the plot in it is a bitmap.
  async function buildSvg(container, title, format) {
    const plot = container.querySelector(".js-plotly-plot");
    const height = Math.round(WIDTH * Math.min(1, Math.max(0.55, plot.clientHeight / plot.clientWidth)));
    // Plotly would embed a WebGL trace in an SVG as a bitmap.
    const toExportTrace = (trace) =>
      format === "svg" && trace.type === "scattergl" ? { ...trace, type: "scatter" } : trace;
    const layout = { ...plot.layout, font: { ...plot.layout.font, size: 13, color: TEXT_COLOR } };
    const size = { width: WIDTH - 2 * MARGIN, height };
    const options = { format, ...size, scale: format === "png" ? PNG_SCALE : 1 };
    const dataUrl = await window.Plotly.toImage({ data: plot.data.map(toExportTrace), layout }, options);

    const textStyle = { "font-family": "sans-serif", "font-size": 13, fill: TEXT_COLOR };
    const svg = appendElement(null, "svg", { width: WIDTH, ...textStyle });
    appendElement(svg, "rect", { width: "100%", height: "100%", fill: "#fff" });
    appendElement(svg, "text", { x: MARGIN, y: 28, "font-size": 16, "font-weight": 600 }, title);
    const plotGroup = appendElement(svg, "g", { transform: `translate(${MARGIN} 40)` });
    if (format === "png") appendElement(plotGroup, "image", { href: dataUrl, ...size });
    else {
      const plotSource = decodeURIComponent(dataUrl.slice(dataUrl.indexOf(",") + 1));
      plotGroup.append(new DOMParser().parseFromString(plotSource, "image/svg+xml").documentElement);
    }
    const footerY = drawLegends(svg, container.closest(".dl-card"), height + 64);
    const footerGroup = appendElement(svg, "g", { fill: "#626b7d" });
    svg.setAttribute("height", drawWrappedItems(footerGroup, getFooterItems(plot), footerY));
    // Control characters are invalid in XML.
    return new XMLSerializer().serializeToString(svg).replace(/[\x00-\x08\x0b\x0c\x0e-\x1f]/g, "\ufffd");
  }

  // Return a PNG blob.
  async function rasterizeSvg(svgSource) {
    const image = Object.assign(new Image(), { src: `data:image/svg+xml,${encodeURIComponent(svgSource)}` });
    await image.decode();
    const size = { width: PNG_SCALE * image.width, height: PNG_SCALE * image.height };
    const canvas = Object.assign(document.createElement("canvas"), size);
    canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
    return new Promise((resolve) => canvas.toBlob(resolve));
  }

  async function exportPlot(container, format) {
    const caption = container.closest(".dl-tile")?.querySelector("figcaption")?.firstChild;
    const title = (caption ?? container.closest(".dl-card")?.querySelector("h2"))?.textContent ?? "";
    const svgSource = await buildSvg(container, title, format);
    const blob = format === "png" ? await rasterizeSvg(svgSource) : new Blob([svgSource], { type: "image/svg+xml" });
    const fileStem = ["dimlens", ...(title.match(/[\p{L}\p{N}]+/gu) ?? [])].join("-").slice(0, 80);
    const href = URL.createObjectURL(blob);
    Object.assign(document.createElement("a"), { href, download: `${fileStem}.${format}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  function addExportButtons({ target }) {
    const container = target.closest?.(".dl-plot");
    if (!container?.querySelector(".js-plotly-plot")?.data?.length || container.querySelector(".dl-save")) return;
    const toolbar = Object.assign(document.createElement("div"), { className: "dl-save" });
    for (const format of ["svg", "png"]) {
      const textContent = format.toUpperCase();
      const button = Object.assign(document.createElement("button"), { textContent, title: `Save as ${textContent}` });
      button.onclick = () => {
        button.disabled = true;
        exportPlot(container, format).finally(() => (button.disabled = false));
      };
      toolbar.append(button);
    }
    container.append(toolbar);
  }

  for (const eventType of ["pointerover", "focusin"]) document.addEventListener(eventType, addExportButtons);
})();
