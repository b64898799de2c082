"""Parsing of delimited text: headers, footers, number formats and encodings."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dimlens.core.errors import InputError
from dimlens.core.inputs.readers import text

SEEDED_SETTINGS = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def insert_lines(frame, index, *lines):
    rows = frame.to_csv(index=False).splitlines()
    return "\n".join([*rows[:index], *lines, *rows[index:]])


@pytest.mark.parametrize(
    ("index", "lines"),
    [
        (0, ["sep=,"]),
        (0, ["# made by a script, version 2", "# on Monday"]),
        (0, ["Exported,2024", "By,Someone", ""]),
        (0, ["size,,other,,"]),
        (1, ["mm,mm,g,m/s,K"]),
        (9, ["", "  ", ",,,,"]),
        (9, ["length,width,mass,speed,heat"]),
        (31, ["", "Source: a, b, c, d, e, f, g"]),
    ],
)
def test_non_data_lines_are_skipped(frame, load_dataset, index, lines):
    dataset = load_dataset(insert_lines(frame, index, *lines))
    np.testing.assert_array_equal(dataset.values, frame)
    assert dataset.feature_names == list(frame)


def test_totals_are_dropped_but_a_word_or_class_of_that_name_is_not(frame, load_dataset):
    sums = ",".join(map(str, frame.sum().round(3)))
    assert load_dataset(insert_lines(frame, 31, sums)).row_count == 30
    assert load_dataset(frame.assign(word=["total", "sum", *map("w{}".format, range(28))])).row_count == 30
    assert load_dataset(frame.assign(grade=["good"] * 28 + ["average"] * 2)).row_count == 30
    halves = [frame[:15], frame[:15].sum().to_frame("Subtotal").T, frame[15:], frame.mean().to_frame("Mean").T]
    np.testing.assert_array_equal(load_dataset(pd.concat(halves).to_csv()).values, frame)


@pytest.mark.parametrize(
    ("cell", "other", "value"),
    [
        ("1,234.5", "0.5", 1234.5),
        ("3,750", "0.5", 3750),
        ("3.750", "0,5", 3750),
        ("3,750", "0,5", 3.75),
        ("1 234,5", "0,5", 1234.5),
        ("−2.5", "0.5", -2.5),
        ("(2.5)", "0.5", -2.5),
        ("12.5%", "0.5", 12.5),
        ("$3", "0.5", 3),
        ("１２．５", "0.5", 12.5),
    ],
)
def test_formatted_numbers_are_read_and_mentioned(load_dataset, cell, other, value):
    dataset = load_dataset("a;b\n" + "".join(f"{cell};{other}{row}\n{row};{other}\n" for row in range(5)))
    assert dataset.values[0, 0] == value
    assert any("are read as" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n"1,234",5\n6,7\n8,9\n1,3\n', "1,234 could mean 1.234 or 1234"),
        ("a,b,name\n1,2,x\n3,4,y\n5,6,Doe, J\n7,8,z\n9,1,w\n2,2,v\n", "Line 4 has 4 cells"),
        ('a,b,name\n1,2,x\n3,4,"y\n5,6,z\n7,8,z\n', "quote on line 3"),
        ("v\n" + "[0.1 0.2 ... 0.3]\n" * 5, "truncated"),
        ("name,city\na,b\nc,d\ne,f\ng,h\n", "no numeric column"),
        ("a,b\n1,2\n3,4\n", "At least 4"),
        ("a,b\n", "no rows"),
        ("\n\n", "empty"),
        ('{"a": [1, 2]}', "JSON"),
        (bytes(range(256)) * 9, "not text"),
    ],
)
def test_errors_name_the_cause(load_dataset, content, message):
    with pytest.raises(InputError, match=message):
        load_dataset(content)


def test_few_invalid_cells_are_missing_values_and_many_make_a_text_column(frame, load_dataset):
    messy = frame.astype(object)
    messy.loc[3, "mass"], messy.loc[::3, "heat"] = "<0.01", "high"
    dataset = load_dataset(messy.assign(depth=[f"{row}.5 {'mc'[row % 2]}m" for row in range(30)]))
    assert dataset.values.shape == (29, 4)
    assert all(fragment in " ".join(dataset.notes) for fragment in ("<0.01", "heat is read as text", "0.5 mm"))


def test_spreadsheet_error_in_the_first_cell_is_not_a_comment(frame, load_dataset):
    content = frame.to_csv(index=False, header=False).replace(repr(float(frame.iloc[0, 0])), "#DIV/0!")
    assert "Left out 1 row with gaps" in " ".join(load_dataset(content).notes)


def test_long_digit_run_causes_no_regex_backtracking(load_dataset):
    with pytest.raises(InputError):
        load_dataset("v\n" + ("[" + "1" * 200_000 + "x\n") * 5)


def test_pandas_column_numbers_above_integers_are_the_header(load_dataset):
    pixels = pd.DataFrame(np.random.default_rng(0).integers(256, size=(30, 3)))
    np.testing.assert_array_equal(load_dataset(pixels).values, pixels)
    ratings = np.vstack([[0, 1, 2], pixels % 4])
    np.testing.assert_array_equal(load_dataset(pd.DataFrame(ratings).to_csv(index=False, header=False)).values, ratings)


def test_measurements_with_one_unit_are_numbers_and_doses_are_classes(frame, load_dataset):
    dataset = load_dataset(frame.assign(depth=[f"{row}.5 mm" for row in range(30)], dose=["5 mg", "10 mg"] * 15))
    assert (list(dataset.values[:, 5]), dataset.label_column) == (list(np.arange(30) + 0.5), "dose")


@pytest.mark.parametrize(
    "footer",
    [
        {"Mittelwert": "mean"},
        {"": "mean"},
        {"Moyenne": "mean", "Écart type": "std"},
        {"Mean": "mean", "SD": "std", "Min": "min", "Max": "max", "N": "count"},
        {"Min": "min", "Max": "max", "Mean": "mean"},
    ],
)
def test_footer_statistics_are_skipped(frame, load_dataset, footer):
    summary = frame.agg(list(footer.values())).set_axis(list(footer)).round(2)
    dataset = load_dataset(pd.concat([frame.rename(index="s{}".format), summary]).to_csv())
    np.testing.assert_array_equal(dataset.values, frame)


@pytest.mark.parametrize("last_rows", [[[3, 3, 3]], [[1, 1, 1], [5, 5, 5]]])
def test_rows_equal_to_the_median_or_extremes_are_kept(load_dataset, last_rows):
    answers = [[1 + (row + shift) % 5 for shift in range(3)] for row in range(30)] + last_rows
    assert load_dataset(pd.DataFrame(answers).add_prefix("q")).values.tolist() == answers


def test_non_breaking_space_does_not_split_a_class(frame, load_dataset):
    labels = ["T\xa0cell"] + ["T cell"] * 14 + ["B cell"] * 15
    assert set(load_dataset(frame.assign(label=labels)).get_labels()) == {"T cell", "B cell"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encoding_is_detected(frame, load_dataset, encoding):
    labels = ["a"] * 28 + ["été – µ"] * 2
    assert list(load_dataset(frame.assign(label=labels).to_csv().encode(encoding)).get_labels()) == labels


def test_encoding_is_detected_after_32_mib_of_ascii(write_input, load_dataset):
    content = "a,b,label\n" + "".join(f"{row}.5,{row % 7}.5,{'x' * 1000}\n" for row in range(34_000)) + "1,2,été\n"
    assert load_dataset(content.encode("cp1252")).get_labels()[-1] == "été"


def test_result_is_independent_of_batch_size(frame, load_dataset, monkeypatch):
    table = pd.concat([frame] * 4, ignore_index=True).assign(
        id=[f"{row:03}" for row in range(119)] + ["x"], label=[1, 2] * 30 + ['two\n"lines"'] * 60
    )
    single_batch = load_dataset(table)
    monkeypatch.setattr(text, "_BATCH_CHARACTERS", 150)
    many_batches = load_dataset(table)
    np.testing.assert_array_equal(many_batches.values, single_batch.values)
    assert list(many_batches.ids) == list(table.id)
    assert list(many_batches.get_labels()) == list(table.label.astype(str))


def test_word2vec_text_format_is_read(frame, write_input, load_dataset):
    words = ["the", ",", '"', "#", *map("w{}".format, range(26))]
    lines = [" ".join([word, *map(repr, row)]) for word, row in zip(words, frame.to_numpy().tolist(), strict=True)]
    dataset = load_dataset(write_input("\n".join(["30 5", *lines]), "vectors.txt"))
    assert (list(dataset.ids), dataset.values.shape) == (words, (30, 5))


@pytest.mark.parametrize("header", [np.arange(2001, 2013), np.linspace(400.5, 700.5, 12)])
def test_years_and_wavelengths_are_column_names(load_dataset, header):
    values = np.random.default_rng(0).normal(size=(20, 12))
    np.testing.assert_array_equal(load_dataset(pd.DataFrame(values, columns=header)).values, values)


def test_triangular_distance_matrix_is_mirrored(frame, load_dataset):
    points = frame.to_numpy()
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    names = [f"s{row}" for row in range(30)]
    half = pd.DataFrame(np.where(np.tri(30), distances, np.nan), names, names)
    dataset = load_dataset(half.to_csv())
    assert dataset.is_distance_matrix
    np.testing.assert_array_equal(dataset.values, distances)
    assert "no distance matrix" in load_dataset(pd.DataFrame(np.corrcoef(points), names, names).to_csv()).notes[0]


@settings(SEEDED_SETTINGS, max_examples=120)
@given(
    shape=st.tuples(st.integers(8, 40), st.integers(2, 12)),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|.", " ."]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    quoting=st.sampled_from([0, 1, 2]),
    flags=st.tuples(*[st.booleans()] * 5),
    seed=st.integers(0, 1000),
)
def test_generated_tables_are_read_back(load_dataset, shape, marks, encoding, quoting, flags, seed):
    header, index, has_label, has_title, has_missing_value = flags
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=shape) * 10.0 ** rng.integers(-8, 9, shape[1])).add_prefix("f")
    if has_missing_value:
        table.iloc[rng.integers(1, shape[0]), rng.integers(shape[1])] = np.nan
    values = table.dropna().to_numpy()
    if has_label:
        table["label"] = rng.choice(["T cell", "é,;", 'a "b"'], shape[0])
    written = table.to_csv(sep=marks[0], decimal=marks[1], header=header, index=index, quoting=quoting, na_rep="NA")
    dataset = load_dataset((("Results\n\n" if has_title else "") + written).encode(encoding))
    np.testing.assert_array_equal(dataset.values, values)
    if has_label:
        assert list(dataset.get_labels()) == list(table.dropna().label)


CELLS = ["1", "2.5", "-3", "1,5", "", "NA", "inf", "1e999", "x", "y", "id", "label", "Total", '"', "[1, 2]", "#", "\0"]


@settings(SEEDED_SETTINGS, max_examples=200)
@given(
    rows=st.integers(1, 5).flatmap(
        lambda width: st.lists(st.lists(st.sampled_from(CELLS + CELLS[:3] * 9), min_size=width, max_size=width + 1))
    ),
    delimiter=st.sampled_from(",;\t "),
    transpose=st.booleans(),
)
def test_any_table_gives_a_dataset_or_an_input_error(load_dataset, rows, delimiter, transpose):
    try:
        dataset = load_dataset("\n".join(map(delimiter.join, rows * 3)), transpose=transpose)
    except InputError as error:
        assert "corrupt" not in str(error)
    else:
        assert np.isfinite(dataset.values).all()
        assert dataset.values.shape == (len(set(dataset.ids)), len(dataset.feature_names))
        assert len(dataset.metadata) == dataset.row_count
