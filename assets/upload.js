// Streams dropped or selected files to the server sequentially, then passes their upload ids to Dash.
(() => {
  let targetZone = null;
  let isUploading = false;

  // Return the drop zone that was last targeted, or else the first one.
  const getDropZone = () => (targetZone?.isConnected ? targetZone : document.querySelector(".drop-zone"));
  const hasFiles = (event) => event.dataTransfer?.types.includes("Files");

  function updateTargetZone(event) {
    getDropZone()?.classList.remove("drop-over");
    targetZone = event.target.closest?.(".drop, .dl-card")?.querySelector(".drop-zone");
  }

  function showStatus(text, isError = false) {
    const status = getDropZone()?.parentElement.querySelector(".drop-status");
    if (!status) return;
    status.textContent = text;
    status.classList.toggle("drop-failed", isError);
  }

  // Return the next step after a connection error. A server with a full disk closes the connection without a response.
  const diagnoseConnectionError = () =>
    fetch("/healthz").then(
      () =>
        "If it is a file, and not a directory, the server's temporary directory may be full. " +
        "Free disk space there, set TMPDIR to another directory, or pass the file's path to dimlens.",
      () => "Check that dimlens is running, then drop it again.",
    );

  // Return the upload id. This uses XMLHttpRequest, because fetch does not report upload progress.
  function uploadFile(file) {
    return new Promise((resolve, reject) => {
      const request = new XMLHttpRequest();
      request.upload.onprogress = (event) =>
        showStatus(`Uploading ${file.name}: ${Math.floor((100 * event.loaded) / (event.total || 1))}%`);
      request.onload = () =>
        request.status === 200
          ? resolve(JSON.parse(request.responseText).upload)
          : reject(new Error(`${file.name}: ${request.responseText}`));
      request.onerror = async () =>
        reject(new Error(`The upload of ${file.name} was interrupted. ${await diagnoseConnectionError()}`));
      request.open("PUT", "/uploads");
      request.send(file);
    });
  }

  async function uploadFiles(files) {
    if (isUploading || !files.length) return;
    const maxBytes = Number(getDropZone().dataset.limit);
    const oversizedFile = files.find((file) => file.size > maxBytes);
    if (oversizedFile) {
      const message = `${oversizedFile.name} is over the limit of ${maxBytes / 2 ** 30} GiB. Save fewer rows or columns.`;
      return showStatus(message, true);
    }
    const query = new URLSearchParams(location.search);
    const destination = {
      adding: Boolean(getDropZone().closest(".drop-small")),
      data: query.get("data"),
      draft: query.get("draft"),
    };
    isUploading = true;
    try {
      const uploads = [];
      for (const file of files) uploads.push({ name: file.name, upload: await uploadFile(file) });
      showStatus("");
      if (getDropZone()) {
        window.dash_clientside.set_props("uploaded", { data: { files: uploads, ...destination, at: Date.now() } });
      }
    } catch (error) {
      showStatus(error.message, true);
    } finally {
      isUploading = false;
    }
  }

  const fileInput = Object.assign(document.createElement("input"), { type: "file", multiple: true });
  fileInput.addEventListener("change", () => {
    uploadFiles([...fileInput.files]);
    fileInput.value = ""; // Otherwise selecting the same file again fires no change event.
  });
  document.addEventListener("click", (event) => {
    if (!event.target.closest(".drop-zone")) return;
    updateTargetZone(event);
    fileInput.click();
  });

  // The whole window handles drops, because the browser would navigate to a file dropped outside the zone.
  window.addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    updateTargetZone(event);
    event.dataTransfer.dropEffect = getDropZone() ? "copy" : "none";
    getDropZone()?.classList.add("drop-over");
  });
  window.addEventListener("dragleave", (event) => event.relatedTarget || getDropZone()?.classList.remove("drop-over"));
  window.addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    updateTargetZone(event);
    if (getDropZone()) uploadFiles([...event.dataTransfer.files]);
  });
})();
