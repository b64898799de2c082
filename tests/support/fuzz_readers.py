"""Mutation fuzzer of the readers: a corrupt file must give a dataset or an InputError within SLOW_SECONDS.

    python tests/support/fuzz_readers.py [SECONDS] [SEED] [FORM ...]

Failing files are kept in the printed directory. After a crash or a timeout, the last file is there as `current`.
"""

import faulthandler
import gzip
import io
import random
import shutil
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from file_forms import FORMS, format_phylip, make_anndata, make_row_ids
from scipy.spatial.distance import cdist

from dimlens.core.errors import InputError
from dimlens.core.inputs import InputFile, ReadOptions, read_dataset

SLOW_SECONDS, TIMEOUT_SECONDS = 10, 150
MUTATION_TOKENS = [
    *(bytes([byte]) for byte in b'\0\n\r\t ,;"#[]{}-.09e\x7f\x80\xff'),
    *(b"\xff\xff\xff\x7f", b"\0\0\0\0", b"99999999999", b"1e999", b"nan", b"null", b"\n\n", b"Total", b"id"),
]


def iter_sample_files(directory):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)).round(2), columns=[*"abcd"])
    mixed_frame = frame.assign(id=make_row_ids(frame), label=["T cell", "é"] * 15, vector=frame.to_numpy().tolist())
    forms = {name: form(frame) for name, form in FORMS.items()}
    forms |= {"phylip": format_phylip(cdist(frame, frame).round(2)), "mixed.csv": mixed_frame.to_csv()}
    forms |= {"mixed.parquet": mixed_frame.to_parquet, "mixed.feather": mixed_frame.to_feather}
    make_anndata(frame).write_zarr(directory / "store")
    forms["zarr.zip"] = Path(shutil.make_archive(directory / "store", "zip", directory / "store")).read_bytes()
    forms["mothur"] = "label\tGroup\tnumOtus\ta\tb\n" + "".join(f"0.03\ts{i}\t2\t{i % 7}\t{i % 5}\n" for i in range(30))
    forms["orange.tab"] = "a\tb\tc\td\nc\tc\tc\tc\n\t\tmeta\tclass\n" + frame.to_csv(
        sep="\t", index=False, header=False
    )
    for name, content in forms.items():
        if callable(content):
            content(path := directory / f"sample {name}")
            content = path.read_bytes()
            path.unlink()
        yield name, content.encode() if isinstance(content, str) else content


def corrupt_bytes(content, rng):
    """Return a mutation of `content`. An archive is mostly mutated inside, since its checksum detects other changes."""
    if content.startswith(b"\x1f\x8b") and rng.random() < 0.8:
        return gzip.compress(corrupt_bytes(gzip.decompress(content), rng))
    if content.startswith(b"PK") and rng.random() < 0.8:
        with (
            zipfile.ZipFile(io.BytesIO(content)) as original_archive,
            zipfile.ZipFile(buffer := io.BytesIO(), "w") as corrupted_archive,
        ):
            target = rng.choices(
                original_archive.infolist(), [member.file_size for member in original_archive.infolist()]
            )[0]
            for member in original_archive.infolist():
                member_content = original_archive.read(member)
                corrupted_archive.writestr(
                    member.filename, corrupt_bytes(member_content, rng) if member is target else member_content
                )
        return buffer.getvalue()
    result = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4, 16])):
        # Format headers are at either end of a file.
        start = int(len(result) * rng.betavariate(0.5, 0.7))
        stop, token = start + rng.choice([1, 2, 8, 60]), rng.choice(MUTATION_TOKENS)
        edits = [(start + len(token), token), (start + 1, rng.randbytes(1))] * 4
        edits += [(start, token), (stop, b""), (start, result[start:stop] * rng.choice([1, 50])), (len(result), b"")]
        stop, replacement = rng.choice(edits)
        result[start:stop] = replacement
    return bytes(result)


def main(seconds="60", seed="0", *forms):
    directory, rng, outcomes = Path(tempfile.mkdtemp(prefix="fuzz-")), random.Random(seed), Counter()
    print(directory, flush=True)
    warnings.simplefilter("ignore")
    faulthandler.enable()
    files = {name: content for name, content in iter_sample_files(directory) if name in forms or not forms}
    seconds_by_form = dict.fromkeys(files, 0.0)
    while sum(seconds_by_form.values()) < float(seconds):
        # Each form gets the same time, however quickly it is read.
        name, start_time = min(seconds_by_form, key=seconds_by_form.get), time.monotonic()
        (path := directory / "current").write_bytes(corrupt_bytes(files[name], rng))
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        outcome = "read"
        try:
            read_dataset([InputFile(path, name)], ReadOptions(transpose=rng.random() < 0.1))
        except InputError:
            outcome = "rejected"
        except Exception:
            outcome = "failed"
            traceback.print_exc(-3)
        seconds_by_form[name] += (elapsed_seconds := time.monotonic() - start_time)
        outcome = "slow" if elapsed_seconds > SLOW_SECONDS else outcome
        if outcome in ("failed", "slow"):
            print(outcome, path.rename(directory / f"{outcomes.total()} {name}"), flush=True)
        outcomes[outcome] += 1
    print(dict(outcomes))
    return bool(outcomes["failed"] or outcomes["slow"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
