"""CSV, JSON and GraphML exports, the HTML report, and the command that reproduces a run."""

import html
import io
import json
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from helpers import complete_analysis, make_stored_analysis
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist

import dimlens
from dimlens.cli import main
from dimlens.core.demos import DEMOS
from dimlens.core.exports.commands import build_python_call
from dimlens.core.exports.graphs import to_graphml
from dimlens.core.measures import MEASURES
from dimlens.core.settings import Settings
from dimlens.core.utils.formatting import format_percent

MARKUP, FORMULA = "</script><img src=x onerror=alert(1)>", "=HYPERLINK(1)"


@pytest.fixture(scope="module")
def markup_review():
    """Return the values and a review whose ids, labels, column and embedding have markup or formulas as names."""
    values = np.random.default_rng(0).normal(size=(60, 3))
    table = pd.DataFrame(values, [f"@row\x01{row}" for row in range(60)], [MARKUP, "b", "c"])
    labels = np.where(values[:, 0] > 0, MARKUP, FORMULA)
    return values, dimlens.review(table, {FORMULA + MARKUP: values[:, :2]}, labels, structure=False)


def test_csv_escapes_formulas_and_names_the_reference_space(markup_review):
    review = markup_review[1]
    for text in (review.scores_csv(), review.per_point_csv(), review.selection_csv([3, 7])):
        cells = pd.read_csv(io.StringIO(text), header=None, dtype=str).fillna("")
        assert not any(cell.startswith(("=", "@")) for cell in cells.to_numpy().ravel())
        assert cells.iloc[0, -1] == "reference_space" and cells.iloc[1:, -1].str.contains("as given, euclidean").all()
    assert cells.iloc[1:, 0].tolist() == ["'@row\x013", "'@row\x017"]
    assert json.loads(json.dumps(review.to_json(), allow_nan=False))["data"]["metric"] == "euclidean"


def test_dubious_column_parses_as_boolean(markup_review):
    text = markup_review[1].per_point_csv()
    assert pd.read_csv(io.StringIO(text)).iloc[:, -2].dtype == bool
    assert set(pd.read_csv(io.StringIO(text), dtype=str).iloc[:, -2]) <= {"TRUE", "FALSE"}


@pytest.mark.parametrize(
    ("fraction", "text"), [(1e-17, "0%"), (1 / 70_000, "0.001%"), (0.0004, "0.04%"), (0.004, "0.4%")]
)
def test_small_fractions_do_not_round_to_zero_percent(fraction, text):
    assert format_percent(fraction) == text


def test_graphs_match_naive_constructions(markup_review):
    values, review = markup_review
    (name,), Y = review.maps, values[:, :2]
    delaunay, gabriel, contacts = (
        nx.read_graphml(io.BytesIO(to_graphml(review.graph(name, kind))))
        for kind in ("delaunay", "gabriel", "contacts")
    )
    index_by_node = {node: index for index, node in enumerate(delaunay)}
    assert next(iter(index_by_node)) == "@row\\x010"

    def get_edges(graph):
        return {
            frozenset((index_by_node[a], index_by_node[b])): attributes for a, b, attributes in graph.edges(data=True)
        }

    assert set(get_edges(delaunay)) == {
        frozenset(np.delete(simplex, i)) for simplex in Delaunay(Y).simplices for i in range(3)
    }
    squared_distances = cdist(Y, Y, "sqeuclidean")
    gabriel_edges = {
        frozenset((a, b))
        for a in range(60)
        for b in range(a)
        if min(squared_distances[a] + squared_distances[b]) >= squared_distances[a, b]
    }
    assert set(get_edges(gabriel)) == gabriel_edges
    edge_quality = dimlens.lens(values, Y).edge_quality()
    for endpoints, quality in zip(edge_quality.edges, edge_quality.quality, strict=True):
        assert get_edges(delaunay)[frozenset(endpoints)].get("quality", np.nan) == pytest.approx(quality, nan_ok=True)
    crossing_count = sum(gabriel.nodes[a]["class"] != gabriel.nodes[b]["class"] for a, b in gabriel.edges)
    assert contacts[MARKUP][FORMULA]["contacts"] == crossing_count
    assert all(MARKUP in graph.graph["reference_space"] for graph in (delaunay, gabriel, contacts))


def test_unavailable_graph_raises_input_error(markup_review):
    values = markup_review[0]
    review = dimlens.review(values, {"solid": values, "flat": values[:, :2]}, structure=False)
    for name, kind, message in (("solid", "delaunay", "2-D"), ("flat", "contacts", "labels"), ("x", "", "Unknown")):
        with pytest.raises(dimlens.InputError, match=message):
            review.graph(name, kind)


def test_report_escapes_user_text_and_has_no_external_links(markup_review, tmp_path):
    dimlens.write_report(markup_review[1], tmp_path / "report.html")
    text, tags, parser = (tmp_path / "report.html").read_text("utf-8"), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.feed(text)
    assert tags.count("script") == 3 and not {"img", "src", "href", "onerror"} & set(tags)
    for expected_text in (
        html.escape(MARKUP),
        "truly are; chance is",
        "euclidean metric",
        f"numpy {np.__version__}",
        "k 20",
    ):
        assert expected_text in text


def test_the_report_lists_the_measures_that_decide_the_verdict(tmp_path):
    values = np.random.default_rng(0).normal(size=(60, 4))
    review = dimlens.review(values, values[:, :2], measures="trustworthiness", structure=False)
    dimlens.write_report(review, tmp_path / "report.html")
    body = (tmp_path / "report.html").read_text("utf-8").partition("<script")[0]
    score_table = body.rpartition("<table")[2].partition("</table>")[0]
    assert html.escape(MEASURES["far_order"].title) in score_table


def read_report_command(path):
    return html.unescape(re.search("<pre>(.*?)</pre>", Path(path).read_text("utf-8"), re.DOTALL)[1])


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 5)), columns=["a", "b", "c", "d", "it's"])
    table.assign(group=["u", "v"] * 25).to_csv("-my data.csv", index=False)
    table[["a", "b"]].set_axis(["x", "y"], axis=1).to_csv("mine.csv", index=False)
    return ["./-my data.csv", "--embedding", "mine.csv"]


def test_command_in_report_reproduces_the_output(files, capsys):
    arguments = ["score", *files, "--method", "pca", "--measure", "gce", "--report", "out.html"]
    assert main(arguments) == 0
    output = capsys.readouterr().out
    assert "Are close points really neighbours?" in output and "pca: Not shown." in output
    assert main(shlex.split(read_report_command("out.html"))[1:]) == 0
    # The command states the reference options, so only the selection reason in the first paragraph differs.
    assert capsys.readouterr().out.partition("\n\n")[2] == output.partition("\n\n")[2]


@pytest.mark.parametrize("options", [["--report=mine.csv"], ["--report=no/x.html"], ["--report=x", "--per-point=x"]])
def test_conflicting_report_path_is_rejected(files, options):
    original_text = Path("mine.csv").read_text()
    assert main(["score", *files, *options]) == 2 and Path("mine.csv").read_text() == original_text


def test_python_call_reproduces_demo_scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The browser tests use this demo too, and must not find the embedding that is added here.
    monkeypatch.setenv("DIMLENS_HOME", str(tmp_path / "home"))
    analysis = complete_analysis(
        make_stored_analysis(DEMOS["hepta"].load(), [("isomap", {"n_neighbors": 35, "seed": 2})], Settings(k=9))
    )
    exec(build_python_call(analysis), namespace := {})
    np.testing.assert_allclose(namespace["review"].report.to_frame(), analysis.get_report().to_frame())
    assert "('isomap', {'n_neighbors': 35, 'seed': 2})" in read_report_command("report.html")


LINE = np.linspace(0, 1, 120)
DEGENERATE_EMBEDDINGS = {
    "one position": np.zeros((120, 2)),
    "two positions": np.column_stack([LINE > 0.5, LINE > 0.5]).astype(float),
    "a cut line": np.column_stack([LINE + 5 * (LINE > 0.5), 0 * LINE]),
    "far from 0": 1e12 + 1e3 * np.random.default_rng(1).normal(size=(120, 3)),
}


def test_degenerate_embeddings_are_audited_and_plotted(tmp_path):
    X = np.random.default_rng(0).normal(size=(120, 3)) + np.outer(np.arange(120) % 3, [30, 0, 0])
    review = dimlens.review(X, DEGENERATE_EMBEDDINGS | {"merged": X[:, 1:]}, measures="r_nx", structure=False)
    assert [finding.kind for finding in review.audit("merged").findings] == ["merged"]
    dimlens.write_report(review, path := tmp_path / "report.html")
    text = path.read_text("utf-8")
    figures = json.loads(re.search('id="figures">(.*?)</script>', text, re.DOTALL)[1])["figures"]
    assert len(figures) == 5 and "distinct part" in text
    assert all(abs(tag["x"]) + abs(tag["y"]) < 3 for figure in figures for tag in figure["layout"]["annotations"])
