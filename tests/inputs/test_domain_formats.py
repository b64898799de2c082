"""Names, labels and embeddings in domain-specific formats. test_formats.py checks their values."""

import gzip
import subprocess
import sys
import tracemalloc
from io import BytesIO

import anndata
import h5py
import hdf5plugin
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from file_forms import FORMS, format_ordination, format_phylip, make_anndata, make_row_ids, write_counts
from scipy import io, sparse
from scipy.spatial.distance import cdist

from dimlens.core.errors import InputError
from dimlens.core.inputs import InputFile, parse_files, preview_dataset, read_dataset

FEATURE_TYPES = ["Gene Expression"] * 4 + ["Antibody Capture"]


@pytest.fixture
def counts(frame):
    return frame.abs().astype(int) // 3


def write_10x_directory(
    directory, counts, names=("matrix.mtx.gz", "barcodes.tsv.gz", "features.tsv.gz"), feature_types=FEATURE_TYPES
):
    directory.mkdir(exist_ok=True)
    matrix, barcodes, features = paths = [directory / name for name in names]
    io.mmwrite(text := BytesIO(), sparse.coo_array(counts.to_numpy().T))
    matrix.write_bytes(gzip.compress(text.getvalue(), 1) if matrix.suffix == ".gz" else text.getvalue())
    pd.Series(make_row_ids(counts)).to_csv(barcodes, header=False, index=False)
    genes = pd.DataFrame(
        {"id": "ENSG0" + counts.columns, "name": counts.columns} | ({"kind": feature_types} if feature_types else {})
    )
    genes.to_csv(features, sep="\t", header=False, index=False)
    return paths


@pytest.mark.parametrize("input_form", ["directory", "matrix", "uploads", "h5"])
def test_10x_matrix_is_transposed_and_restricted_to_genes(input_form, counts, write_input, tmp_path):
    paths = write_10x_directory(tmp_path / "run", counts)
    input_files = {
        "directory": [InputFile(tmp_path / "run", "run")],
        "matrix": [InputFile(paths[0], paths[0].name)],
        "uploads": [write_input(path.read_bytes(), path.name) for path in paths[::-1]],
        "h5": [write_input(lambda path: write_counts(counts, path, "3", FEATURE_TYPES), "a.h5")],
    }[input_form]
    labels = write_input(
        pd.DataFrame({"barcode": make_row_ids(counts), "cluster": np.arange(30) % 3})[::-1], "clusters.csv"
    )
    preview = preview_dataset(parse_files([*input_files, labels]))
    dataset = preview.dataset
    assert [file.input_index for file in preview.files] == [len(input_files) - 1, len(input_files)]
    np.testing.assert_array_equal(dataset.values.toarray(), counts.iloc[:, :4])
    assert (dataset.feature_names, list(dataset.ids)) == (list(counts)[:4], make_row_ids(counts))
    assert [int(label) for label in dataset.get_labels()] == list(np.arange(30) % 3)
    assert any("1 feature of Antibody Capture" in note for note in dataset.notes)


def test_legacy_10x_files_of_two_samples_share_a_directory(counts, tmp_path):
    for sample, row_count in (("GSM1_", 30), ("GSM2_", 20)):
        names = [sample + name for name in ("matrix.mtx", "barcodes.tsv", "genes.tsv")]
        matrix = write_10x_directory(tmp_path, counts[:row_count], names, feature_types=None)[0]
        np.testing.assert_array_equal(
            read_dataset([InputFile(matrix, matrix.name)]).values.toarray(), counts[:row_count]
        )
    with pytest.raises(InputError, match=r"directory with 2 \.mtx files"):
        read_dataset([InputFile(tmp_path, "both")])


def test_10x_matrix_requires_matching_companion_files(counts, write_input, tmp_path):
    matrix, barcodes, features = (
        write_input(path.read_bytes(), path.name) for path in write_10x_directory(tmp_path, counts)
    )
    with pytest.raises(InputError, match=r"needs its barcodes\.tsv and features\.tsv"):
        read_dataset([matrix, barcodes])
    with pytest.raises(InputError, match=r"30 cells, but .* barcodes\.tsv 2\."):
        read_dataset([matrix, write_input("a\nb\n", "barcodes.tsv"), features])


@pytest.mark.parametrize("name", ["a.h5ad", "a.h5", "directory"])
def test_counts_are_neither_made_dense_nor_widened(name, tmp_path):
    counts = pd.DataFrame(np.random.default_rng(0).poisson(0.05, (2000, 2000)).astype(np.int32)).add_prefix("g")
    matrix, path = sparse.csr_array(counts.to_numpy()), tmp_path / name
    {
        "a.h5ad": lambda: anndata.AnnData(matrix).write_h5ad(path),
        "a.h5": lambda: write_counts(counts, path, "3"),
        "directory": lambda: write_10x_directory(path, counts, feature_types=None),
    }[name]()
    tracemalloc.start()
    (file,) = parse_files([InputFile(path, name)])
    values, peak = file.load_table().columns[-1].values, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (values != matrix).nnz == 0
    assert (values.dtype, values.indices.dtype) == (np.int32, np.int32)
    assert peak < counts.size * 2


def test_legacy_h5ad_keeps_its_names_classes_and_embedding(frame, write_input, load_dataset):
    dataset = load_dataset(write_input(FORMS["legacy.h5ad"](frame), "a.h5ad"))
    assert (dataset.feature_names, list(dataset.ids)) == (list(frame), make_row_ids(frame))
    assert list(dataset.get_labels()) == ["B", "T"] * 15
    np.testing.assert_array_equal(dataset.embeddings["umap"], frame.iloc[:, :2])


def test_zstd_compressed_h5ad_is_read(frame, write_input, load_dataset):
    input_file = write_input(
        lambda path: make_anndata(frame).write_h5ad(path, compression=hdf5plugin.FILTERS["zstd"]), "a.h5ad"
    )
    np.testing.assert_array_equal(load_dataset(input_file).values, frame)


def test_h5ad_locked_by_another_process_is_read(frame, write_input, load_dataset):
    input_file = write_input(make_anndata(frame).write_h5ad, "a.h5ad")
    holder_command = [
        sys.executable,
        "-c",
        "import sys, h5py; f = h5py.File(sys.argv[1], 'r+'); print(flush=True); input()",
    ]
    with subprocess.Popen([*holder_command, input_file.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        np.testing.assert_array_equal(load_dataset(input_file).values, frame)


def test_formatted_empty_cells_are_not_part_of_a_sheet(frame, write_input, load_dataset):
    def write_file(path):
        frame.to_excel(path, index=False)
        workbook = openpyxl.load_workbook(path)
        workbook.active["XFD1"].number_format = workbook.active["A5000"].number_format = "0.00"
        workbook.save(path)

    assert load_dataset(write_input(write_file, "a.xlsx")).values.shape == (30, 5)


def test_delta_encoded_parquet_text_is_read(frame, write_input, load_dataset):
    table = pa.table(frame.assign(label=["a", "b"] * 15))
    options = {"use_dictionary": False, "column_encoding": {"label": "DELTA_BYTE_ARRAY"}}
    assert (
        list(load_dataset(write_input(lambda path: pq.write_table(table, path, **options))).get_labels())
        == ["a", "b"] * 15
    )


def test_feather_string_views_are_read(frame, write_input, load_dataset):
    strings = pa.array(["a", "b"] * 15, pa.string_view())
    table = pa.table(frame).append_column("label", strings).append_column("batch", strings.dictionary_encode())

    def write_file(path):
        with pa.ipc.new_file(path, table.schema) as file:
            file.write_table(table)

    dataset = load_dataset(write_input(write_file))
    assert list(dataset.get_labels()) == list(dataset.metadata["batch"]) == ["a", "b"] * 15


@pytest.mark.parametrize("form", ["weka.arff", "a.fcs", "a.xls", "a.ods", "a.feather", "feature table"])
def test_feature_names_are_preserved(form, frame, write_input, load_dataset):
    assert load_dataset(write_input(FORMS[form](frame), form)).feature_names == list(frame)


def test_null_in_a_json_vector_drops_its_row(frame, load_dataset):
    dataset = load_dataset(FORMS["rows.jsonl"](frame).replace(repr(float(frame.iloc[3, 2])), "null"))
    np.testing.assert_array_equal(dataset.values, frame.drop(3))


def test_feature_table_with_thousands_of_samples_is_read(load_dataset):
    counts = pd.DataFrame(np.random.default_rng(0).poisson(2, (12_000, 4))).add_prefix("otu")
    np.testing.assert_array_equal(load_dataset(FORMS["feature table"](counts)).values, counts)


def test_binary_attributes_of_sparse_arff_are_features(load_dataset):
    names = "".join(f"@attribute w{index} {{0,1}}\n" for index in range(5))
    rows = "".join(f"{{{row % 5} 1, 5 {'ab'[row % 2]}}}\n" for row in range(10))
    dataset = load_dataset(f"@relation r\n{names}@attribute class {{a,b}}\n@data\n{rows}")
    np.testing.assert_array_equal(dataset.values, np.tile(np.eye(5), (2, 1)))
    assert list(dataset.get_labels()) == ["a", "b"] * 5


@pytest.mark.parametrize("get_row_length", [lambda row: row, lambda row: row + 1, lambda row: 30])
def test_wrapped_phylip_is_read_square_or_triangular(get_row_length, frame, load_dataset):
    distances = cdist(frame, frame)
    dataset = load_dataset(format_phylip(distances, get_row_length, values_per_line=7))
    np.testing.assert_array_equal(dataset.values, distances)
    assert (dataset.is_distance_matrix, list(dataset.ids)) == (True, make_row_ids(frame))


def test_ordination_is_an_embedding_of_its_distance_matrix(load_dataset):
    points = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 25))).assign(flat=0.0)
    names = [f"{row}{'abc'[row % 3]}" for row in range(30)]
    ordination_text = format_ordination(points)
    for row, name in enumerate(names):
        ordination_text = ordination_text.replace(f"\ns{row}\t", f"\n{name}\t")
    assert load_dataset(ordination_text).values.shape == (30, 25)
    dataset = load_dataset(ordination_text, pd.DataFrame(cdist(points, points), names, names).to_csv(sep="\t"))
    assert dataset.is_distance_matrix
    np.testing.assert_array_equal(*dataset.embeddings.values(), points.iloc[:, :2])


@pytest.mark.parametrize("delimiter", "\t,")
def test_qiime_metadata_declares_its_classes(delimiter, frame, load_dataset):
    rows = [["#SampleID", "body-site", "day"], ["#q2:types", "categorical", "numeric"], ["# made in May"]]
    rows += [[f"s{row}", f"0{row % 3}", str(row % 7)] for row in range(30)][::-1]
    dataset = load_dataset(frame.set_axis(make_row_ids(frame)).to_csv(), "\n".join(map(delimiter.join, rows)))
    assert (dataset.label_column, list(dataset.get_labels())) == ("body-site", ["00", "01", "02"] * 10)


def write_loom(path):
    with h5py.File(path, "w") as file:
        file["matrix"] = np.eye(5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n{"a": "x"}\n', "one type under each key"),
        ('[\n{"a": 1}]', "JSON"),
        ("@relation r\n@attribute a relational\n@data\n", "not valid ARFF"),
        ("5\na\nb 1.5\nc 1 2\n", "PHYLIP matrix of 5 rows"),
        (write_loom, "not from AnnData"),
    ],
)
def test_unsupported_content_is_not_reported_as_corruption(content, message, load_dataset):
    with pytest.raises(InputError, match=message) as error_info:
        load_dataset(content)
    assert "corrupt" not in str(error_info.value)


def test_missing_optional_dependency_is_named(frame, write_input, load_dataset, monkeypatch):
    input_file = write_input(FORMS["a.fcs"](frame), "a.fcs")
    monkeypatch.setitem(sys.modules, "flowio", None)
    with pytest.raises(InputError, match="pip install flowio"):
        load_dataset(input_file)
