// Client-side navigation and job status polling. Polling is here and not in a Dash callback, so that the next request
// never supersedes a slow response, and an unreachable server produces a message.
(() => {
  const dimlens = (window.dimlens ??= {});
  const setStore = (storeId, data) => window.dash_clientside.set_props(storeId, { data });
  const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
  const setText = (element, text) => {
    if (element && element.textContent !== text) element.textContent = text;
  };

  // Navigation

  // The URL parameters that persist from page to page.
  const SHARED_PARAMETERS = ["data", "map", "point", "colour", "label"];
  const hasModifierKey = (event) => event.metaKey || event.ctrlKey || event.shiftKey;
  // Dash rereads the URL on popstate.
  const notifyUrlChange = () => window.dispatchEvent(new PopStateEvent("popstate"));
  const rerenderPage = (timestamp) => {
    notifyUrlChange();
    setStore("revision", timestamp);
  };

  dimlens.navigateTo = (url) => {
    history.pushState({}, "", url);
    notifyUrlChange();
    document.querySelector(".shell-main")?.scrollTo(0, 0);
  };

  function updateHeaderLinks() {
    const parameters = [...new URLSearchParams(location.search)].filter(([name]) => SHARED_PARAMETERS.includes(name));
    const query = new URLSearchParams(parameters).toString();
    for (const link of queryAll(".shell-header a")) {
      link.setAttribute("href", link.pathname + (query && `?${query}`));
      link.ariaCurrent = link.closest("nav") && link.pathname === location.pathname ? "page" : null;
    }
  }

  document.addEventListener("click", (event) => {
    const link = event.target.closest(".shell-header a");
    if (!link) return;
    updateHeaderLinks();
    if (hasModifierKey(event)) return;
    event.preventDefault();
    dimlens.navigateTo(link.href);
  });

  // A link to another page of the same dataset inherits the shared parameters that it does not set.
  function handlePageLinkClick(event) {
    const link = event.target.closest(".dl-page a[href]");
    if (!link || link.pathname === location.pathname || hasModifierKey(event)) return;
    const [currentQuery, targetQuery] = [location, link].map(({ search }) => new URLSearchParams(search));
    const isPage = queryAll(".shell-nav a").some(({ pathname }) => pathname === link.pathname);
    if (!isPage || !targetQuery.has("data") || targetQuery.get("data") !== currentQuery.get("data")) return;
    for (const name of SHARED_PARAMETERS) {
      if (currentQuery.has(name) && !targetQuery.has(name)) targetQuery.set(name, currentQuery.get(name));
    }
    event.preventDefault();
    event.stopPropagation();
    dimlens.navigateTo(`${link.pathname}?${targetQuery}`);
  }
  document.addEventListener("click", handlePageLinkClick, { capture: true });
  for (const eventType of ["popstate", "dimlens:url"]) window.addEventListener(eventType, updateHeaderLinks);

  (window.dash_clientside ??= {}).shell = {
    updateHeaderLinks,
    parseDatasetId(search, currentId) {
      const datasetId = new URLSearchParams(search).get("data");
      return datasetId === currentId ? window.dash_clientside.no_update : datasetId;
    },
    handleNavigation({ url, at: timestamp }) {
      // Pages modify the URL without notifying Dash, so it cannot detect a change within the same page.
      const isSamePage = !url || new URL(url, location.href).pathname === location.pathname;
      if (url) dimlens.navigateTo(url);
      if (isSamePage) rerenderPage(timestamp);
    },
  };

  // If Plotly finds no WebGL, a cookie makes the server send SVG traces. Each page load tries WebGL again.

  const NO_WEBGL_COOKIE = "dimlens-no-webgl=1"; // Read in components/layout/page.py.
  document.cookie = `${NO_WEBGL_COOKIE}; path=/; max-age=0`;

  function fallBackToSvg() {
    if (document.cookie.includes(NO_WEBGL_COOKIE)) return;
    document.cookie = `${NO_WEBGL_COOKIE}; path=/; samesite=lax`;
    // The browser may block cookies in a frame. Plotly's error message then remains.
    if (document.cookie.includes(NO_WEBGL_COOKIE)) rerenderPage(Date.now());
  }

  // Jobs. A status has the fields of JobStatus in core/jobs/job.py.

  const ACTIVE_POLL_INTERVAL_MS = 350;
  const IDLE_POLL_INTERVAL_MS = 4000;
  const MIN_REFRESH_INTERVAL_MS = 4000;
  const SNAPSHOT_GRID_SIZE = 1000; // GRID_SIZE in core/jobs/snapshots.py
  const STATE_LABELS = { unknown: "starting", warming: "waits for compiling" };
  const WARM_UP_MESSAGE = "First start: compiling UMAP, once";
  const OFFLINE_MESSAGE =
    "The server is not answering. Finished work is kept. Start dimlens again, and this page carries on.";
  const SERVER_ERROR_MESSAGE =
    "The server cannot tell how the work is going. Finished work is kept. Start dimlens again.";
  const hasEnded = (status) => ["done", "failed", "cancelled"].includes(status.state);
  const getJobKeys = (root) => [...new Set(queryAll(".job-step", root).map((bar) => bar.dataset.key))];

  const lastStatuses = new Map(); // By job key.
  let awaitedKeys = [];
  let pollCount = 0;
  let pollTimer;
  let lastRefreshTime = 0;
  let refreshTimer;

  // Return the parsed response, or { error: message } if the request fails.
  async function postJson(url, body) {
    const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    try {
      const response = await fetch(url, options);
      if (response.ok) return await response.json();
      const isPlainText = response.headers.get("Content-Type")?.startsWith("text/plain");
      return { error: isPlainText ? await response.text() : SERVER_ERROR_MESSAGE };
    } catch {
      return { error: OFFLINE_MESSAGE };
    }
  }

  function renderJobPanel(panel, requestError) {
    const titlesByMessage = new Map();
    const statuses = queryAll(".job-step", panel).map((bar) => {
      const status = (!requestError && lastStatuses.get(bar.dataset.key)) || { state: "paused", share: 0 };
      const { state, share: fraction, message } = status;
      bar.dataset.state = state;
      bar.querySelector("progress").value = fraction;
      const label = state === "running" ? `${Math.floor(100 * fraction)}%` : (STATE_LABELS[state] ?? state);
      setText(bar.querySelector(".job-state"), label);
      if (message) titlesByMessage.set(message, [...(titlesByMessage.get(message) ?? []), bar.firstChild.textContent]);
      return status;
    });
    const isBusy = !requestError && !statuses.every(hasEnded);
    const isStopped = statuses.some((status) => hasEnded(status) && status.state !== "done");
    panel.dataset.state = requestError ? "paused" : isBusy ? "busy" : isStopped ? "stopped" : "done";
    panel.querySelector("[data-action=cancel]").hidden = !isBusy;
    panel.querySelector("[data-action=retry]").hidden = !isStopped;
    const messages = [...titlesByMessage].map(([message, titles]) => `${titles.join(", ")}: ${message}`);
    setText(panel.querySelector(".job-message"), requestError ?? messages.join("\n"));
  }

  // Draw the latest snapshot of each running embedding over its tile's empty plot, as a single SVG path.
  function renderSnapshots(statuses) {
    const snapshots = Object.values(statuses).flatMap((status) => status.snapshot ?? []);
    for (const overlay of queryAll(".dl-forming")) {
      const snapshot = snapshots.find(({ map }) => map === overlay.dataset.map);
      const path = snapshot?.points.map(([x, y]) => `M${x} ${SNAPSHOT_GRID_SIZE - y}h0`).join("");
      const viewBox = `-20 -20 ${SNAPSHOT_GRID_SIZE + 40} ${SNAPSHOT_GRID_SIZE + 40}`;
      overlay.innerHTML = path ? `<small>The map so far</small><svg viewBox="${viewBox}"><path d="${path}"/></svg>` : "";
    }
  }

  // Rendering competes with the jobs for CPU, so refreshes are throttled unless `isImmediate`.
  function scheduleRefresh(isImmediate) {
    clearTimeout(refreshTimer);
    const delay = isImmediate ? 0 : Math.max(0, lastRefreshTime + MIN_REFRESH_INTERVAL_MS - Date.now());
    refreshTimer = setTimeout(() => setStore("refresh", (lastRefreshTime = Date.now())), delay);
  }

  function recordStatuses(statuses) {
    const finishedKeys = [];
    let hasUnknownJob = false;
    for (const [key, status] of Object.entries(statuses)) {
      const previous = lastStatuses.get(key);
      if (status.state === "unknown" && previous?.state === "done") continue;
      if (status.finishes > 0 && status.finishes !== previous?.finishes) finishedKeys.push(key);
      hasUnknownJob ||= status.state === "unknown" && previous?.state !== "unknown";
      lastStatuses.set(key, status);
    }
    // Once every embedding is ready, a completed panel does not wait for the jobs of another, such as the slow scores.
    const haveEnded = (keys) => keys.every((key) => key in statuses && hasEnded(statuses[key]));
    const isCompleted = (keys) => haveEnded(keys) && keys.some((key) => finishedKeys.includes(key));
    const isImmediate =
      queryAll("#shell-progress").map(getJobKeys).every(haveEnded) && queryAll(".job").map(getJobKeys).some(isCompleted);
    // A restarted server has an empty queue. Rendering the page again resubmits the jobs.
    if (hasUnknownJob) rerenderPage(Date.now());
    else if (finishedKeys.length) scheduleRefresh(isImmediate);
  }

  // Start the background callback that returns when these jobs have ended, unless it already covers them.
  function awaitJobs(keys) {
    if (keys.some((key) => !awaitedKeys.includes(key))) setStore("jobs-awaited", keys);
    awaitedKeys = keys;
  }

  // Given the `version` of the last response, this is a long poll: the server responds when a status changes.
  async function pollStatuses(version) {
    clearTimeout(pollTimer);
    const pollId = ++pollCount;
    const startTime = Date.now();
    const panels = queryAll(".job");
    for (const panel of panels) panel.dataset.polled = panel.dataset.drawn;
    const response = await postJson("/jobs/status", { keys: getJobKeys(document), version });
    if (pollId !== pollCount) return;
    const statuses = response.jobs ?? {};
    const activeKeys = Object.keys(statuses).filter((key) => !hasEnded(statuses[key]));
    if (activeKeys.length && !document.hidden) {
      const delay = response.version === version ? ACTIVE_POLL_INTERVAL_MS - (Date.now() - startTime) : 0;
      pollTimer = setTimeout(pollStatuses, delay, response.version);
    } else {
      pollTimer = setTimeout(pollStatuses, IDLE_POLL_INTERVAL_MS);
    }

    const serverStatus = document.querySelector(".shell-status");
    setText(serverStatus, response.error ?? (response.warming ? WARM_UP_MESSAGE : ""));
    serverStatus.title = serverStatus.textContent;
    serverStatus.dataset.state = response.error ? "offline" : "warming";
    recordStatuses(statuses);
    for (const panel of panels) renderJobPanel(panel, response.error);
    renderSnapshots(statuses);
    awaitJobs(activeKeys);
  }
  window.dash_clientside.shell.pollStatuses = () => void pollStatuses();

  document.addEventListener("click", async (event) => {
    const button = event.target.closest(".job [data-action]");
    if (!button) return;
    await postJson(`/jobs/${button.dataset.action}`, { keys: getJobKeys(button.closest(".job")) });
    pollStatuses(); // This also displays the error if the server is unreachable.
  });
  document.addEventListener("visibilitychange", () => pollCount && pollStatuses());

  new MutationObserver(() => {
    const isFirstPoll = !pollCount && document.querySelector(".shell-status");
    if (isFirstPoll || queryAll(".job").some((panel) => panel.dataset.polled !== panel.dataset.drawn)) pollStatuses();
    if (document.querySelector(".no-webgl")) fallBackToSvg();
  }).observe(document.documentElement, { subtree: true, childList: true, attributeFilter: ["data-drawn"] });
})();
