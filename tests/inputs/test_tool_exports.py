"""The files that other tools write: read as those tools mean them, or rejected by name."""

import io
import json

import flowio
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import IDS, MEASUREMENTS, POINTS, VALUES
from scipy.spatial.distance import pdist, squareform

from dimlens.core.errors import InputError
from dimlens.core.inputs import InputFile

DISTANCES = squareform(pdist(VALUES[:8]))


def to_tsv(table, **options):
    return table.to_csv(sep="\t", index=False, **options)


def test_orange_flags_give_the_label_and_exclude_columns(load_dataset):
    table = MEASUREMENTS.assign(type=["a", "b"] * 30, relapse=[0, 1, 1] * 20, dose=VALUES[:, 7], cost=VALUES[:, 6])
    width = MEASUREMENTS.shape[1]
    header = [list(table), ["c"] * width + ["a b", "d", "c", "c"], [""] * (width + 1) + ["class", "meta", "ignore"]]
    dataset = load_dataset("".join("\t".join(line) + "\n" for line in header) + to_tsv(table, header=False))
    assert (dataset.label_column, dataset.feature_names) == ("relapse", list(MEASUREMENTS))


def test_mothur_counts_of_the_first_definition_join_their_design(load_dataset):
    counts = pd.DataFrame(np.random.default_rng(0).poisson(5, (60, 6))).add_prefix("Otu")
    parts = [pd.DataFrame({"label": label, "Group": IDS, "numOtus": 6}).join(counts) for label in (0.03, 0.05)]
    design = pd.DataFrame({"group": IDS, "diet": ["fat", "lean"] * 30})
    dataset = load_dataset(to_tsv(pd.concat(parts)), to_tsv(design[::-1]))
    np.testing.assert_array_equal(dataset.values, counts)
    assert (dataset.id_column, list(dataset.get_labels())) == ("Group", list(design.diet))


@pytest.mark.parametrize(
    ("preamble", "footer"),
    [
        ("^DATABASE = Geo\n" + "!subset_type = a, b\n" * 1500 + "!dataset_table_begin\n", "!dataset_table_end\n"),
        ('!Series_title\t"a"\n!series_matrix_table_begin\n', "!series_matrix_table_end\n"),
        ("# a, b\n" * 150, ""),
    ],
    ids=["soft", "series matrix", "comments"],
)
def test_table_after_a_long_preamble_is_read(load_dataset, preamble, footer):
    np.testing.assert_array_equal(load_dataset(preamble + to_tsv(MEASUREMENTS) + footer).values, MEASUREMENTS)


@pytest.mark.parametrize(
    ("first_line", "name", "select_columns"),
    [
        ("8\tlabelled", "Town {}", lambda row: slice(row)),
        ("8\tsymmetric\trow_labels", "Town {}", lambda row: slice(row + 1)),
        ("8", "t{}", lambda row: slice(row + 1, None)),
        ("8", "t{}", lambda row: slice(row, None)),
    ],
)
def test_orange_and_upper_triangular_distances_are_read(load_dataset, first_line, name, select_columns):
    lines = ["\t".join([name.format(row), *map(str, DISTANCES[row, select_columns(row)])]) for row in range(8)]
    dataset = load_dataset("\n".join([first_line, *lines]))
    np.testing.assert_array_equal(dataset.values, DISTANCES)
    assert dataset.ids[-1] == name.format(7)


def test_text_with_backticks_and_quotes_is_read(load_dataset):
    texts = [f'use `f({row})`, not "g"' if row % 2 else f"`a` or `{row}`" for row in range(60)]
    dataset = load_dataset(pd.DataFrame({"text": texts}).join(MEASUREMENTS))
    np.testing.assert_array_equal(dataset.values, MEASUREMENTS)


def test_embedding_of_the_columns_suggests_transposing(load_dataset):
    genes, points = (
        pd.DataFrame(VALUES.T, list("abcdefgh"), IDS).to_csv(),
        pd.DataFrame(POINTS, IDS, ["x", "y"]).to_csv(),
    )
    with pytest.raises(InputError, match="--transpose"):
        load_dataset(genes, points)
    np.testing.assert_array_equal(load_dataset(genes, points, transpose=True).values, VALUES)


@pytest.mark.parametrize(("comma", "expected"), [("decimal", 1.234), ("thousands", 1234)])
def test_comma_option_applies_to_text_that_is_made_a_feature(load_dataset, write_input, comma, expected):
    table = MEASUREMENTS.assign(dose=pd.Categorical(["1,234", "2,345"] * 30))
    dataset = load_dataset(write_input(table.to_parquet), roles={"dose": "feature"}, comma=comma)
    assert dataset.values[0, -1] == expected


def test_parquet_tensors_and_class_labels_are_decoded(load_dataset, write_input):
    features = {"topic": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    table = pa.table(
        {"hidden": pa.FixedShapeTensorArray.from_numpy_ndarray(VALUES.reshape(60, 2, 4)), "topic": [0, 1, -1] * 20},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    dataset = load_dataset(write_input(lambda path: pq.write_table(table, path)))
    np.testing.assert_array_equal(dataset.values, VALUES)
    assert list(dataset.get_labels()[:3]) == ["cat", "dog", None]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps({"id": None, "format": "Biological Observation Matrix 1.0.0"}), "biom convert"),
        (json.dumps({"format": "Biological Observation Matrix 1.0.0"}, indent=1), "biom convert"),
        (lambda path: MEASUREMENTS.to_stata(path, version=118), "read_stata"),
        (b"$FL2@(#) SPSS DATA FILE", "read_spss"),
        (b"RDX3\nX\n", "write.csv"),
    ],
)
def test_unsupported_format_is_rejected_with_its_conversion(load_dataset, write_input, content, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write_input(content))


@pytest.mark.parametrize(
    ("member", "message"), [("dataset_info.json", "load_from_disk"), ("a=1/0.parquet", "read_parquet")]
)
def test_unsupported_directory_is_rejected_with_its_conversion(load_dataset, tmp_path, member, message):
    (tmp_path / member).parent.mkdir(exist_ok=True)
    (tmp_path / member).touch()
    with pytest.raises(InputError, match=message):
        load_dataset(InputFile(tmp_path, "data"))


def test_fcs_3_2_is_read_without_its_time_channel(load_dataset, write_input):
    stream = io.BytesIO()
    flowio.create_fcs(stream, VALUES[:, :4].ravel(), ["Time", "B1", "B2", "B3"], ["Time (102.40 sec.)", *"abc"])
    dataset = load_dataset(write_input(stream.getvalue().replace(b"FCS3.1", b"FCS3.2"), "events.fcs"))
    assert dataset.feature_names == list("abc")
