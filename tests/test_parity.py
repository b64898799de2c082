"""The same input gives the same features, names, values, notes, failures and files in all three front ends."""

import html
import io
import json
import re
import shlex
import shutil
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from dashboard import (
    IDS,
    TABLE,
    VALUES,
    download_file,
    isolate_dashboard,  # noqa: F401
    run_draft,
    upload_files,
)
from scipy.spatial.distance import cdist

import dimlens
from dimlens.cli import main
from dimlens.core.analysis.edits import add_methods, remove_embedding, set_label
from dimlens.core.analysis.embedding_spec import EmbeddingSpec
from dimlens.core.exports.commands import build_shell_command
from dimlens.core.inputs import InputFile, ReadOptions
from dimlens.core.jobs import planning
from dimlens.core.settings import Settings
from dimlens.core.workspace import get_workspace


@dataclass
class ParityCase:
    table: pd.DataFrame
    methods: list = field(default_factory=list)
    embeddings: dict = field(default_factory=dict)
    reference_options: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    # (scale, metric, components)
    expected_reference: tuple = ("none", "euclidean", None)


PARTIAL_EMBEDDING = TABLE[["a", "b"]].set_axis(["x", "y"], axis=1).mask(TABLE.a > 1.2)
MIXED_UNITS = TABLE * [1, 30, 1000, 2] + 50
COUNTS = pd.DataFrame(np.random.default_rng(0).poisson(np.geomspace(0.1, 9, 80), (48, 80))).add_prefix("g")
DIRECTIONS = pd.DataFrame(VALUES[:, :2], columns=["x", "y"])
SCALED_DIRECTIONS = TABLE[["a", "b"]].assign(c=3.0).mul(np.exp(TABLE.c), axis=0).round(6)
GAUSSIAN_CLUSTER = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)).round(6), columns=["a", "b", "c"])
CASES = {
    "torn": ParityCase(
        GAUSSIAN_CLUSTER,
        embeddings={
            "cut": pd.DataFrame(
                {"x": GAUSSIAN_CLUSTER.a + 20 * (GAUSSIAN_CLUSTER.a > 0), "y": GAUSSIAN_CLUSTER.b}
            ).round(6)
        },
    ),
    "integer column": ParityCase(TABLE.assign(site=np.arange(48) % 3 + 1), ["pca"]),
    "names": ParityCase(
        TABLE.assign(id=IDS, group=["u", "v"] * 24),
        ["pca", ("tsne", {"perplexity": 5}), ("tsne", {"perplexity": 9.5}), ("mds", {"seed": 3})],
        {"pca": TABLE[["b", "c"]].set_axis(["x", "y"], axis=1)},
    ),
    "a method fails": ParityCase(
        pd.DataFrame(cdist(VALUES, VALUES)).add_prefix("d"),
        ["mds", "som"],
        expected_reference=("none", "precomputed", None),
    ),
    "rows left out": ParityCase(
        TABLE.assign(b=TABLE.b.mask(TABLE.b > 1.5)).mul(np.arange(48) != 9, axis=0),
        ["pca"],
        {"part": PARTIAL_EMBEDDING},
        {"metric": "cosine"},
        {"k": 7, "sources": 20, "seed": 2},
        ("none", "cosine", None),
    ),
    "units": ParityCase(MIXED_UNITS, ["pca"], expected_reference=("standard", "euclidean", None)),
    "units as given": ParityCase(MIXED_UNITS, ["pca"], reference_options={"scale": "none"}),
    "components": ParityCase(
        MIXED_UNITS, ["pca"], reference_options={"components": 3}, expected_reference=("standard", "euclidean", 3)
    ),
    "counts": ParityCase(COUNTS, ["pca"], expected_reference=("counts", "euclidean", 47)),
    "jaccard": ParityCase(
        COUNTS, ["mds"], reference_options={"metric": "jaccard"}, expected_reference=("none", "jaccard", None)
    ),
    "braycurtis": ParityCase(
        COUNTS, ["mds"], reference_options={"metric": "braycurtis"}, expected_reference=("none", "braycurtis", None)
    ),
    "embedding by cosine": ParityCase(
        SCALED_DIRECTIONS.assign(one=1.0), embeddings={"mine": DIRECTIONS}, expected_reference=("none", "cosine", None)
    ),
}


def run_command(arguments, capsys):
    """Return the JSON output and the per-point CSV text of a command line."""
    assert main([*arguments, "--json", "--per-point=points.csv"]) == 0
    return json.loads(capsys.readouterr().out), Path("points.csv").read_bytes().decode()


def extract_command(report_html):
    return html.unescape(re.search("<pre>(.*?)</pre>", report_html, re.DOTALL)[1])


def extract_arguments(report_html):
    return shlex.split(extract_command(report_html), comments=True)[1:]


def format_method_option(method):
    spec = EmbeddingSpec.from_method(method)
    parameters = spec.parameters | ({"seed": spec.seed} if spec.seed else {})
    return ":".join([f"--method={spec.method}", *(f"{name}={value}" for name, value in parameters.items())])


def drop_selection_reason(output):
    """Remove from `output` the fields that differ for a report's command.

    That command sets the reference space explicitly, and ignores constant columns.
    """
    notes = [note for note in output["data"].get("notes", []) if "(constant)" not in note]
    return output | {"data": output["data"] | {"why": None, "notes": notes}}


def drop_file_notes(output):
    """Remove the file name prefixes and the join notes, which input from Python does not have."""
    notes = [note.removeprefix("data.csv: ") for note in output["data"]["notes"] if " is matched to " not in note]
    return output | {"data": output["data"] | {"notes": notes}}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_three_front_ends_agree(case, capsys):
    case.table.to_csv("data.csv", index=False)
    for name, points in case.embeddings.items():
        points.to_csv(f"{name}.csv", index=False, na_rep="NA")
    with warnings.catch_warnings(action="ignore"):
        review = dimlens.review(
            case.table, case.embeddings or None, methods=case.methods, **case.reference_options, **case.settings
        )

    arguments = ["score", "data.csv", *(f"--embedding={name}.csv" for name in case.embeddings)]
    arguments += map(format_method_option, case.methods)
    arguments += [f"--{name}={value}" for name, value in (case.reference_options | case.settings).items()]
    cli_output, points = run_command(arguments, capsys)

    draft = upload_files("data.csv", *(f"{name}.csv" for name in case.embeddings), read_options=case.reference_options)
    dataset_id = run_draft(draft, case.methods, Settings(**case.settings))

    assert json.loads(download_file(dataset_id, "scores.json")) == cli_output
    assert drop_file_notes(json.loads(json.dumps(review.to_json()))) == drop_file_notes(cli_output)
    assert download_file(dataset_id, "points.csv") == points == review.per_point_csv()
    assert download_file(dataset_id, "scores.csv") == review.scores_csv()
    assert download_file(dataset_id, "maps.csv") == review.maps_csv()
    repeated_output, repeated_points = run_command(extract_arguments(download_file(dataset_id, "report.html")), capsys)
    assert "you chose" in repeated_output["data"]["why"] or case is CASES["a method fails"]
    assert (drop_selection_reason(repeated_output), repeated_points) == (drop_selection_reason(cli_output), points)
    assert [cli_output["data"][name] for name in ("scale", "metric", "components")] == [*case.expected_reference]
    table = pd.read_csv(io.StringIO(points))
    for name, embedding in cli_output["embeddings"].items():
        islands, audit = table[f"{name}.island"], embedding["audit"]
        island_sizes = islands[islands >= 0].value_counts().sort_index().tolist()
        assert island_sizes == [island["size"] for island in audit["islands"]]
        assert audit["dubious"] == table[f"{name}.dubious"].sum() == review.audit(name).dubious.sum()
    if case is CASES["torn"]:
        assert cli_output["embeddings"]["cut"]["audit"]["findings"][0]["kind"] == "torn"
    if case is CASES["names"]:
        assert list(review.maps) == ["pca", "pca (computed)", "tsne (perplexity 5)", "tsne (perplexity 9.5)", "mds"]
    assert list(cli_output["failed"]) == list(review.failed) == (["som"] if case is CASES["a method fails"] else [])


def test_the_command_reproduces_refined_embeddings(capsys):
    TABLE.to_csv("data.csv", index=False)
    PARTIAL_EMBEDDING.to_csv("my map.csv", index=False, na_rep="NA")
    dataset_id = run_draft(upload_files("data.csv", "my map.csv"), ["pca"], Settings(seed=4))
    planning.edit_and_reschedule(
        dataset_id, lambda analysis: add_methods(analysis, map(EmbeddingSpec.for_refinement, analysis.entries))
    )
    dashboard_output = json.loads(download_file(dataset_id, "scores.json"))
    repeated_output, points = run_command(extract_arguments(download_file(dataset_id, "report.html")), capsys)
    assert list(dashboard_output["embeddings"]) == ["my map", "pca", "my map (improved)", "pca (improved)"]
    assert dashboard_output["embeddings"]["pca (improved)"]["made_by"]["start"] == "pca"
    assert list(repeated_output.pop("improved")) == ["my map", "pca"]
    assert (drop_selection_reason(repeated_output), points) == (
        drop_selection_reason(dashboard_output),
        download_file(dataset_id, "points.csv"),
    )


def test_the_command_reproduces_a_dataset_that_was_edited_in_the_dashboard(capsys):
    paths = [Path(directory, "projection.csv") for directory in "123"]
    tables = [TABLE.assign(group=["u", "v"] * 24), *(TABLE.iloc[:, start : start + 2] for start in (0, 1))]
    for path, table, method in zip(paths, tables, (None, "UMAP", "TSNE"), strict=True):
        path.parent.mkdir()
        (table.set_axis([f"{method}-1", f"{method}-2"], axis=1) if method else table).to_csv(path, index=False)
    dataset_id = run_draft(upload_files(*paths), ["pca", EmbeddingSpec("tsne", {"perplexity": 4}, 5), "tsne"])

    def edit_analysis(analysis):
        analysis = remove_embedding(set_label(analysis, None), analysis.embeddings.get_key("projection (UMAP)"))
        return replace(analysis, reference=replace(analysis.reference, metric="manhattan"))

    planning.edit_and_reschedule(dataset_id, edit_analysis)
    analysis = get_workspace().open_analysis(dataset_id)
    planning.get_queue().submit(planning.plan_measure_jobs(analysis, "all", analysis.embeddings.get_ready_keys()))

    dashboard_output = json.loads(download_file(dataset_id, "scores.json"))
    assert len(dashboard_output["embeddings"]) == 4 and len(dashboard_output["embeddings"]["pca"]["scores"]) > 50
    repeated_output = run_command(extract_arguments(download_file(dataset_id, "report.html")), capsys)[0]
    # The command reads the file without a label, which adds a note about the unused column.
    assert set(dashboard_output["data"].pop("notes")) < set(repeated_output["data"].pop("notes"))
    assert drop_selection_reason(repeated_output) == drop_selection_reason(dashboard_output)


def test_a_control_character_in_a_file_name_is_escaped_in_the_command(capsys):
    TABLE.to_csv("plain.csv", index=False)
    draft = upload_files("plain.csv")
    dataset_id = run_draft(replace(draft, files=[draft.files[0] | {"name": "a\x1b[2J.csv"}]), ["pca"])
    command = extract_command(download_file(dataset_id, "report.html"))
    assert command.startswith(r"dimlens score $'a\x1b[2J.csv' ")
    shutil.copy("plain.csv", "-dash.csv")
    assert main(["score", "./-dash.csv", "--method=pca", "--report=out.html"]) == 0
    assert extract_arguments(Path("out.html").read_text("utf-8"))[1] == "./-dash.csv"


@pytest.mark.parametrize(
    ("name", "quoted"),
    [("Zoë's R&D.csv", '"Zoë\'s R&D.csv"'), (r"C:\my data\a.csv", r'"C:\my data\a.csv"'), ("$a b", "'$a b'")],
)
def test_the_command_is_quoted_for_windows_or_names_the_required_shell(name, quoted):
    TABLE.to_csv("plain.csv", index=False)
    analysis = get_workspace().open_analysis(run_draft(upload_files("plain.csv"), ["pca"]))
    command = build_shell_command(analysis, [InputFile(Path(name), name, "data")], ReadOptions())
    assert command.startswith(f"dimlens score {quoted} ") and shlex.split(command, comments=True)[2] == name
    assert ("bash or zsh" in command) == quoted.startswith("'")


@pytest.mark.parametrize(
    "call",
    [
        lambda: dimlens.review(VALUES, methods="pca", sorces=3),
        lambda: dimlens.evaluate(VALUES, VALUES[:, :2], colour="red"),
        lambda: dimlens.project(VALUES, "tsne", perplexty=3),
        lambda: dimlens.review(VALUES, methods=[("tsne", 30)]),
        lambda: dimlens.review(cdist(VALUES, VALUES), methods="som"),
        lambda: dimlens.lens(VALUES, VALUES[:, :2]).gabriel(),
    ],
)
def test_python_raises_only_input_errors(call):
    with pytest.raises(dimlens.InputError):
        call()


def test_an_exception_from_progress_stops_a_review():
    def raise_timeout(fraction):
        if 0 < fraction < 0.5:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        dimlens.review(VALUES, methods=["mds", "pca"], progress=raise_timeout)


def test_work_that_will_not_fit_in_memory_is_refused_beforehand(monkeypatch, capsys):
    np.save("bytes.npy", np.random.default_rng(0).integers(0, 256, (3000, 2000), np.uint8))
    monkeypatch.setattr("dimlens.core.utils.memory.get_available_memory", lambda: 50_000_000)
    assert main(["score", "bytes.npy", "--method=pca"]) == 2
    assert re.search(r"needs about \d+ MB of memory, and 50 MB is free\. .*fewer rows", capsys.readouterr().err)
