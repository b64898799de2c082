"""Serializers of a numeric frame to every input format. Each returns text, bytes or a function of the output path."""

import gzip
import json

import anndata
import flowio
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import xlwt
from scipy import io, sparse


def make_anndata(frame):
    obs = pd.DataFrame({"kind": pd.Categorical(["0", "1", "2"] * 10), "depth": np.arange(30.0) ** 1.5})
    obs.index = pd.Index([f"cell{row}" for row in range(30)], dtype=object)
    var = pd.DataFrame(index=frame.columns.astype(object))
    return anndata.AnnData(frame.to_numpy(), obs, var)


def make_vector_frame(frame):
    return pd.DataFrame({"vector": frame.to_numpy().tolist()})


def make_row_ids(frame):
    return [f"s{row}" for row in range(len(frame))]


def write_legacy_h5ad(frame, path):
    row_count = len(frame)
    with h5py.File(path, "w") as file:
        file["X"] = frame.to_numpy()
        file["obs"] = np.rec.fromarrays(
            [np.array(make_row_ids(frame), "S"), np.arange(row_count) % 2], names="index,kind"
        )
        file["var"] = np.rec.fromarrays([np.array(frame.columns, "S")], names="index")
        file["obsm"] = np.array([(row[:2],) for row in frame.to_numpy()], [("X_umap", "f8", (2,))])
        file["uns/kind_categories"] = np.array(["B", "T"], "S")


def write_counts(frame, path, layout, feature_types=None):
    """Write `frame` as HDF5 counts. `layout` is Cell Ranger's version, "3" or "2", or "biom"."""
    matrix, ids, genes = (
        sparse.csr_array(frame.to_numpy()),
        np.array(make_row_ids(frame), "S"),
        np.array(frame.columns, "S"),
    )
    feature_types = np.array(feature_types or ["Gene Expression"] * len(genes), "S")
    group, string_datasets = {
        "3": (
            "matrix",
            {"matrix/barcodes": ids, "matrix/features/name": genes, "matrix/features/feature_type": feature_types},
        ),
        "2": ("mm10", {"mm10/barcodes": ids, "mm10/gene_names": genes}),
        "biom": ("sample/matrix", {"sample/ids": ids, "observation/ids": genes}),
    }[layout]
    with h5py.File(path, "w") as file:
        file.update(string_datasets)
        file[f"{group}/data"], file[f"{group}/indptr"] = matrix.data, matrix.indptr.astype(np.int64)
        file[f"{group}/indices"] = matrix.indices.astype(np.int64)


def write_xls(frame, path):
    sheet = (workbook := xlwt.Workbook()).add_sheet("Data")
    for row, cells in enumerate([list(frame), *frame.to_numpy().tolist()]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell)
    workbook.save(path)


def write_fcs(frame, path):
    with path.open("wb") as file:
        flowio.create_fcs(file, frame.to_numpy().ravel(), [f"FL{index}" for index in range(frame.shape[1])], [*frame])


def write_arrow_stream(frame, path):
    table = pa.table(make_vector_frame(frame))
    with pa.ipc.new_stream(path, table.schema) as stream:
        stream.write_table(table)


def format_json_lines(frame):
    rows = zip(make_row_ids(frame), frame.to_numpy().tolist(), strict=True)
    return "".join(json.dumps({"id": name, "vector": row, "about": {"topic": "é"}}) + "\n" for name, row in rows)


def format_arff(frame):
    names = "".join(f"@ATTRIBUTE '{name}' real\n" for name in frame)
    rows = frame.assign(day="2024-01-01", kind=np.arange(len(frame)) % 3).to_csv(index=False, header=False)
    return f"% a, b, c, d, e, f, g\n\n@RELATION r\n{names}@attribute day date\n@attribute kind {{0,1,2}}\n@data\n{rows}"


def format_ordination(frame):
    row_count, axis_count = frame.shape
    site_lines = frame.set_axis(make_row_ids(frame)).to_csv(sep="\t", header=False)
    proportions = "\t".join(["0.1"] * axis_count)
    return (
        f"Eigvals\t{axis_count}\n{proportions}\n\nProportion explained\t{axis_count}\n{proportions}\n\n"
        f"Species\t0\t0\n\nSite\t{row_count}\t{axis_count}\n{site_lines}\nBiplot\t0\t0\n\nSite constraints\t0\t0\n"
    )


def format_feature_table(frame):
    table = frame.set_axis(make_row_ids(frame)).T.assign(taxonomy="k__Bacteria; p__Firmicutes")
    return "# Constructed from biom file\n" + table.to_csv(sep="\t", index_label="#OTU ID")


def format_phylip(distances, get_row_length=lambda row: row, values_per_line=1000):
    """Return a PHYLIP matrix with the first `get_row_length(row)` distances of each row."""
    lines = [f"  {len(distances)}"]
    for row, values in enumerate(distances.tolist()):
        cells = [
            repr(value) + ("\n" if index % values_per_line == values_per_line - 1 else "")
            for index, value in enumerate(values)
        ]
        lines.append(f"s{row:<9}" + " ".join(cells[: get_row_length(row)]).rstrip())
    return "\n".join(lines) + "\n"


FORMS = {
    "comma": lambda frame: frame.to_csv(index=False),
    "semicolon": lambda frame: frame.to_csv(index=False, sep=";", decimal=","),
    "tab": lambda frame: frame.to_csv(index=False, sep="\t"),
    "spaces": lambda frame: frame.to_csv(index=False, sep=" ").replace(" ", "   "),
    "spaces and decimal commas": lambda frame: frame.to_csv(index=False, sep=" ", decimal=","),
    "quoted decimal commas": lambda frame: frame.to_csv(index=False, decimal=","),
    "no header": lambda frame: frame.to_csv(index=False, header=False),
    "numbered header": lambda frame: pd.DataFrame(frame.to_numpy()).to_csv(index=False),
    "numbered header and index": lambda frame: pd.DataFrame(frame.to_numpy()).to_csv(),
    "pandas index": lambda frame: frame.to_csv(),
    "R row names": lambda frame: frame.set_axis(range(1, 31)).to_csv(sep=" ", index_label=False, quoting=2),
    "UTF-16": lambda frame: frame.to_csv(index=False, sep="\t").encode("utf-16"),
    "Windows": lambda frame: (
        frame.rename(columns={"heat": "°C"}).to_csv(index=False, lineterminator="\r\n").encode("cp1252")
    ),
    "gzip": lambda frame: gzip.compress(frame.to_csv(index=False).encode()),
    "title and totals": lambda frame: (
        "Results, 2024\n\n" + pd.concat([frame, frame.sum().to_frame("Total").T]).to_csv()
    ),
    "savetxt": lambda frame: lambda path: np.savetxt(path, frame, header=" ".join(frame.columns)),
    "vector in a cell": lambda frame: make_vector_frame(frame).to_csv(),
    "vector after a semicolon": lambda frame: make_vector_frame(frame).to_csv(sep=";", header=False),
    "vector between tabs": lambda frame: make_vector_frame(frame).to_csv(sep="\t").replace("[", "").replace("]", ""),
    "a.xlsx": lambda frame: lambda path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "a.parquet": lambda frame: frame.to_parquet,
    "lists.parquet": lambda frame: make_vector_frame(frame).to_parquet,
    "a.npy": lambda frame: lambda path: np.save(path, frame.to_numpy().astype(">f8")),
    "records.npy": lambda frame: lambda path: np.save(path, frame.to_records(index=False)),
    "a.npz": lambda frame: lambda path: np.savez_compressed(path, X=frame),
    "sparse.npz": lambda frame: lambda path: sparse.save_npz(path, sparse.csc_array(frame.to_numpy())),
    "a.h5ad": lambda frame: make_anndata(frame).write_h5ad,
    "legacy.h5ad": lambda frame: lambda path: write_legacy_h5ad(frame, path),
    "arrow types.parquet": lambda frame: (
        make_vector_frame(frame).astype(pd.ArrowDtype(pa.list_(pa.float64()))).to_parquet
    ),
    "a.feather": lambda frame: frame.to_feather,
    "a.arrow": lambda frame: lambda path: write_arrow_stream(frame, path),
    "rows.jsonl": format_json_lines,
    "a.jsonl.gz": lambda frame: gzip.compress(format_json_lines(frame).encode()),
    "a.xls": lambda frame: lambda path: write_xls(frame, path),
    "a.ods": lambda frame: lambda path: frame.to_excel(path, index=False, engine="odf"),
    "weka.arff": format_arff,
    "a.fcs": lambda frame: lambda path: write_fcs(frame, path),
    "a.mtx": lambda frame: lambda path: io.mmwrite(path, sparse.coo_array(frame.to_numpy())),
    "a.h5": lambda frame: lambda path: write_counts(frame, path, "3"),
    "version 2.h5": lambda frame: lambda path: write_counts(frame, path, "2"),
    "table.biom": lambda frame: lambda path: write_counts(frame, path, "biom"),
    "feature table": format_feature_table,
    "a.ordination": format_ordination,
}
