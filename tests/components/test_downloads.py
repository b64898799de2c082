"""The dashboard's downloads: their encoding, the menu, and the results that each waits for."""

import codecs
import io

import anndata
import pandas as pd
from dashboard import (
    IDS,
    TABLE,
    download_file,
    isolate_dashboard,  # noqa: F401
    run_draft,
    upload_files,
)

from dimlens.cli import main
from dimlens.components.server import downloads
from dimlens.core.analysis.edits import add_methods
from dimlens.core.jobs import planning
from dimlens.core.verdict.assessment import build_verdict
from dimlens.core.workspace import get_workspace


def test_a_download_with_non_ascii_text_has_a_byte_order_mark():
    TABLE.assign(id=[f"Zoë {row}" for row in range(len(TABLE))]).to_csv("data.csv", index=False)
    content = download_file(run_draft(upload_files("data.csv"), ["pca"]), "maps.csv", bytes)
    assert content.startswith(codecs.BOM_UTF8 + b"id,") and pd.read_csv(io.BytesIO(content))["id"][0] == "Zoë 0"


def test_the_verdict_needs_no_path_scores_or_audit_but_downloads_with_them_wait():
    TABLE.to_csv("data.csv", index=False)
    dataset_id = run_draft(upload_files("data.csv"), ["pca"])
    get_workspace().edit_analysis(dataset_id, lambda analysis: add_methods(analysis, "mds"))
    planning.get_queue().submit(planning.plan_embedding_jobs(get_workspace().open_analysis(dataset_id)).values())
    assert "mds" not in download_file(dataset_id, "scores.csv")
    analysis = get_workspace().open_analysis(dataset_id)
    assert list(build_verdict(analysis).answers) == ["pca", "mds"]
    assert {"path_edit", "path_rnx"} <= set(analysis.find_missing_measures(analysis.embeddings.get_key("mds")))
    planning.get_queue().submit(planning.plan_measure_jobs(analysis, "default", analysis.embeddings.get_ready_keys()))
    assert "mds" in download_file(dataset_id, "scores.csv") and "mds" not in download_file(dataset_id, "points.csv")
    planning.submit_dataset_jobs(dataset_id)
    assert "mds.island" in download_file(dataset_id, "points.csv")


def test_the_menu_offers_an_annotated_copy_of_an_h5ad_file():
    anndata.AnnData(TABLE.set_axis(IDS)).write_h5ad("cells.h5ad")
    dataset_id = run_draft(upload_files("cells.h5ad"), ["pca"])
    assert downloads.ANNOTATED_H5AD in str(downloads.build_download_menu(get_workspace().open_analysis(dataset_id)))
    annotated_adata = anndata.read_h5ad(io.BytesIO(download_file(dataset_id, downloads.ANNOTATED_H5AD, bytes)))
    assert main(["score", "cells.h5ad", "--method=pca", "--annotated=out.h5ad"]) == 0
    pd.testing.assert_frame_equal(annotated_adata.obs, anndata.read_h5ad("out.h5ad").obs)
    assert "dimlens_pca_dubious" in annotated_adata.obs
    TABLE.to_csv("data.csv", index=False)
    csv_analysis = get_workspace().open_analysis(run_draft(upload_files("data.csv"), ["pca"]))
    assert downloads.ANNOTATED_H5AD not in str(downloads.build_download_menu(csv_analysis))


def test_a_download_waits_for_an_embedding_that_is_being_computed():
    TABLE.to_csv("data.csv", index=False)
    dataset_id = run_draft(upload_files("data.csv"), ["pca"])
    get_workspace().edit_analysis(dataset_id, lambda analysis: add_methods(analysis, "mds"))
    assert "pca" not in download_file(dataset_id, "scores.csv")
    planning.submit_dataset_jobs(dataset_id)
    assert set(pd.read_csv(io.StringIO(download_file(dataset_id, "scores.csv")))["map"]) == {"pca", "mds"}
