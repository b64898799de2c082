import pytest

from dimlens.core.measures import clusters


@pytest.fixture(scope="module", autouse=True)
def reduced_walk_count():
    """Reduce the random walks: the default 150 would dominate every test that computes all measures."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clusters, "WALK_COUNT", 12)
        yield
