// Client-side callbacks of the import preview.
(window.dash_clientside ??= {}).preview = {
  keepInUrl(draftId) {
    history.replaceState(history.state, "", `/?draft=${encodeURIComponent(draftId)}`);
  },
  // The history entry survives a reload and Back. The keys are those of FORM_STATES in components/layout/run_form.py.
  saveForm(draftId, methods, values, settings, fields, names) {
    if (!draftId || !methods) return;
    history.replaceState({ ...history.state, runForm: { methods, values, settings, fields, names } }, "");
  },
  restoreForm: () => history.state?.runForm ?? null,
  setQuickFilter: (text, gridOptions) => ({ ...gridOptions, quickFilterText: text }),
};

// AG Grid's select editor would otherwise need a second click to open its dropdown.
(window.dashAgGridFunctions ??= {}).openRoles = () =>
  setTimeout(() => {
    const picker = document.querySelector(".ag-cell-inline-editing .ag-picker-field-wrapper[aria-expanded=false]");
    picker?.dispatchEvent(new MouseEvent("mousedown", { bubbles: true }));
  }, 20);
