"""Results on a Dask cluster equal local results."""

import os
import signal

import numpy as np
import pytest
from sklearn.decomposition import PCA

import dimlens
from dimlens.core.diagnostics import islands, permutation_test

distributed = pytest.importorskip("distributed", reason="Dask, the cluster extra, is not installed")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **options) as local_cluster:
        yield local_cluster


@pytest.fixture(scope="module")
def problem():
    X = np.random.default_rng(0).normal(size=(2500, 6))
    return X, {"a": X[:, :2], "b": X[:, 2:4]}, X[:, 0] > 0


def assert_reports_equal(remote_report, local_report):
    for name, scores in local_report.items():
        for measure, score in scores.items():
            assert remote_report[name][measure].value == pytest.approx(score.value, rel=1e-12)
            np.testing.assert_allclose(remote_report[name][measure].per_point, score.per_point, atol=1e-12)


def test_a_cluster_gives_the_local_scores_and_embeddings(cluster, problem):
    address = cluster.scheduler_address
    assert_reports_equal(
        dimlens.evaluate(*problem, sources=200, scheduler=address), dimlens.evaluate(*problem, sources=200)
    )
    X = problem[0][:200]
    np.testing.assert_allclose(dimlens.project(X, "mds", scheduler=address), dimlens.project(X, "mds"), atol=1e-4)


def test_a_cluster_gives_the_local_verdict_and_audits(cluster, monkeypatch):
    X = np.random.default_rng(0).normal(size=(120, 5)) + 9 * (np.arange(120) % 2)[:, None]
    torn_embedding = X[:, :2] + 30 * (X[:, 2:3] < 0)
    torn_embedding[0] = np.nan
    arguments = {"embeddings": {"torn": torn_embedding}, "methods": ["cmds", PCA(2)], "components": 4}
    local_report = dimlens.review(X, **arguments).to_json()
    assert local_report["embeddings"]["torn"]["audit"]["findings"]
    # Workers are separate processes, so deleting these functions proves that they do not run locally.
    monkeypatch.delattr(islands, "measure_embedding")
    monkeypatch.delattr(permutation_test, "score_embeddings")
    assert dimlens.review(X, scheduler=cluster.scheduler_address, **arguments).to_json() == local_report


def test_a_cluster_gives_the_local_benchmark_and_sweep(cluster, problem):
    X, address = problem[0], cluster.scheduler_address
    datasets = {"first": X[:60], "second": X[60:120]}
    options = {"methods": ["cmds", PCA(2), PCA(9)], "seeds": 2, "measures": "r_nx"}
    with pytest.warns(UserWarning, match="n_components=9"):
        remote = dimlens.run_benchmark(datasets, scheduler=address, **options)
        local = dimlens.run_benchmark(datasets, resume=False, **options)
        assert dimlens.run_benchmark(datasets, **options).resumed_count == 8
    assert remote.to_frame().drop(columns="seconds").equals(local.to_frame().drop(columns="seconds"))
    arguments = X[:60], "cmds", "n_components", [2, 4]
    assert dimlens.sweep(*arguments, scheduler=address).to_frame().equals(dimlens.sweep(*arguments).to_frame())


def test_the_result_survives_a_worker_killed_mid_run(cluster, problem):
    with distributed.Client(cluster, set_as_default=False) as client:
        pids_to_kill = list(client.run(os.getpid).values())[:1]

    def kill_worker_once(fraction):
        if fraction > 0 and pids_to_kill:
            os.kill(pids_to_kill.pop(), signal.SIGKILL)

    remote_report = dimlens.evaluate(*problem, scheduler=cluster.scheduler_address, progress=kill_worker_once)
    assert not pids_to_kill
    assert_reports_equal(remote_report, dimlens.evaluate(*problem))


def test_an_invalid_scheduler_address_raises_input_error(problem):
    with pytest.raises(dimlens.InputError, match="No Dask scheduler"):
        dimlens.evaluate(*problem, scheduler="nonsense://127.0.0.1")
