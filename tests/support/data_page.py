"""A small table, and the actions of the Data page as function calls."""

import io
from dataclasses import replace
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest

from dimlens.core.workspace import get_workspace
from dimlens.core.workspace.manifest import ImportDraft
from dimlens.pages.home import drafts, library, preview

ROW_COUNT = 40
IDS = [f"r{index}" for index in range(ROW_COUNT)]
VALUES = np.random.default_rng(0).normal(size=(ROW_COUNT, 5)).round(4)
TABLE = pd.DataFrame(VALUES, columns=["beak", "wing", "tail", "leg", "mass"]).assign(id=IDS, species=["a", "b"] * 20)
METADATA = pd.DataFrame({"id": IDS, "site": list("NNSS") * 10})


def make_embedding_table(first_column=0):
    return pd.DataFrame({"id": IDS, "x": VALUES[:, first_column], "y": VALUES[:, first_column + 1]})


def upload_files(files, **draft_fields):
    """Write each DataFrame or AnnData in `files` under its name, and return the draft of their uploads."""
    uploads = []
    for name, data in files.items():
        if isinstance(data, pd.DataFrame):
            data.to_csv(name, index=False)
        elif data is not None:
            data.write_h5ad(name)
        content = Path(name).read_bytes()
        uploads.append({"name": name, "upload": get_workspace().uploads.save_upload(io.BytesIO(content), len(content))})
    return ImportDraft(uploads, **draft_fields)


def run_draft(draft):
    return get_workspace().open_analysis(
        preview.store_draft(get_workspace().uploads.save_draft(draft), has_methods=True)
    )


def load_files(files, **read_options):
    return run_draft(upload_files(files, read_options=read_options))


def add_files(analysis, files):
    return run_draft(upload_files(files, base_dataset_id=analysis.dataset_id, is_attachment=True))


def edit_analysis(analysis, edit, *arguments, **keywords):
    get_workspace().edit_analysis(analysis.dataset_id, lambda analysis: edit(analysis, *arguments, **keywords))
    return get_workspace().open_analysis(analysis.dataset_id)


def build_role_change_draft(analysis, roles):
    """Return the draft of the "Change columns" button, with `roles` edited."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "navigate_to", navigate := MagicMock())
        library._open_reread_preview(1, analysis.dataset_id)
    draft = get_workspace().uploads.load_draft(navigate.call_args.args[0].partition("=")[2])
    return replace(draft, read_options=draft.read_options | {"roles": draft.read_options.get("roles", {}) | roles})


def get_summary(draft):
    return " ".join(drafts.plan_run(draft, get_workspace().read_draft(draft)).summary)


def get_embedding_names(analysis):
    return list(analysis.embeddings.names.values())


def get_dataset_directory(analysis):
    return get_workspace().root / "studies" / analysis.dataset_id
