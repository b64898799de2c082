"""Trajectories on the command line, in the report and in the dashboard's downloads."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flask import Flask
from helpers import make_scored_analysis

import dimlens
from dimlens.cli import main
from dimlens.components.server import downloads

ANGLES = np.linspace(0, 3, 90)
TABLE = pd.DataFrame(np.c_[np.cos(ANGLES), np.sin(ANGLES), ANGLES], columns=["a", "<i>b", "c"])
STAGES = np.repeat(["early", "middle", "late"], 30)
COMMAND = "score data.csv --label stage --method pca --measure r_nx --structure no --trajectory"


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.assign(id=[f"r{row}" for row in range(90)], stage=STAGES).to_csv("data.csv", index=False)
    return lambda arguments: (main(f"{COMMAND} {arguments}".split()), *capsys.readouterr())


def test_command_line_prints_and_reports_a_trajectory(run_cli):
    exit_code, stdout, _ = run_cli("r0 id:r89 --report report.html")
    assert exit_code == 0 and "pca: From r0 (early) to r89 (late). Faithful." in stdout
    assert "stage: early → middle → late." in stdout and "<i>b peaks" in stdout
    report = Path("report.html").read_text(encoding="utf-8")
    assert "pca: From r0 (early) to r89 (late)" in report and "--trajectory r0 id:r89" in report
    assert "&lt;i&gt;b" in report and "<i>b" not in report

    (trajectory,) = json.loads(run_cli("early late --json")[1], parse_constant=pytest.fail)["trajectories"]
    assert trajectory["grade"] == "faithful"
    assert STAGES[[trajectory["data_path"][0], trajectory["data_path"][-1]]].tolist() == ["early", "late"]


@pytest.mark.parametrize(("ends", "message"), [("early lat", "'lat' is no class or row id"), ("r1 r1", "both its")])
def test_bad_ends_are_rejected_before_the_computation(run_cli, ends, message):
    exit_code, _, stderr = run_cli(ends)
    assert exit_code == 2 and message in stderr and "Computing" not in stderr


def test_report_and_download_hold_the_traced_trajectory(tmp_path, monkeypatch):
    review = dimlens.review(TABLE, {"map": TABLE[["a", "c"]]}, measures="r_nx", structure=False)
    sentence = review.trace_trajectory("map", 0, 89).sentence
    dimlens.write_report(review, tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert sentence in report and "review.trace_trajectory(&#x27;map&#x27;, 0, 89)" in report

    analysis, server = make_scored_analysis(review.analysis.full_dataset), Flask(__name__)
    server.register_blueprint(downloads.routes)
    monkeypatch.setattr(downloads, "_plan_download_jobs", lambda *_: [])
    monkeypatch.setattr(downloads, "_open_analysis_for_export", lambda _: analysis)
    url = f"/download/{analysis.dataset_id}/scores.json?map={analysis.embeddings.get_key('map')}&point=0&target="
    for target, expected in (("89", [sentence]), ("900", []), ("0", [])):
        trajectories = json.loads(server.test_client().get(url + target).data)["trajectories"]
        assert [trajectory["sentence"] for trajectory in trajectories] == expected
