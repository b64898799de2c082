"""Snapshots are rate-limited, and a short run sends none."""

from types import SimpleNamespace

import numpy as np

from dimlens.core.jobs import snapshots


def test_snapshots_start_after_the_initial_delay_and_repeat_at_the_interval(monkeypatch):
    now, copy_times, sent_snapshots = 0.0, [], []
    monkeypatch.setattr(snapshots, "time", SimpleNamespace(monotonic=lambda: now))
    points = np.random.default_rng(0).uniform(size=(5000, 2)) * [4e-4, 2e-4]

    def get_embedding():
        copy_times.append(now)
        return points

    callback = snapshots.build_snapshot_callback("tsne-1", sent_snapshots.append)
    for step in range(24):
        now = step / 4
        callback(get_embedding)
    assert copy_times == [3, 4, 5] and sent_snapshots[0] == sent_snapshots[2] and sent_snapshots[0].map == "tsne-1"
    coordinates = np.array(sent_snapshots[0].points)
    assert len(coordinates) == snapshots.MAX_POINT_COUNT
    np.testing.assert_allclose([coordinates.min(axis=0), coordinates.max(axis=0)], [[0, 250], [1000, 750]], atol=2)
