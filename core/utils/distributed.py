"""An ordered parallel map that runs in local threads or on a Dask cluster."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from dimlens.core.errors import InputError
from dimlens.core.utils.parallel import map_in_threads

# For connecting to the scheduler, and between checks that the cluster still has workers.
_TIMEOUT_SECONDS = 20


def parallel_map[S, T, R](
    function: Callable[[S, T], R], shared_input: S, items: Sequence[T], scheduler: str | None
) -> Iterator[R]:
    """Yield `function(shared_input, item)` in the order of `items`, so that sums do not depend on the worker count.

    scheduler : the address of a Dask scheduler, or None for local threads
    """
    if scheduler is None:
        return map_in_threads(partial(function, shared_input), items)
    return _map_on_cluster(function, shared_input, items, scheduler)


class _OpaqueValue:
    """A wrapper that keeps Dask from searching a value for tasks, and from rebuilding the dataclasses in it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _return_argument(argument: _OpaqueValue) -> _OpaqueValue:
    return argument


def _call_unwrapped[R](
    function: Callable[[Any, Any], R], shared_input: _OpaqueValue, item: _OpaqueValue
) -> _OpaqueValue:
    return _OpaqueValue(function(shared_input.value, item.value))


def _connect_client(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            f'scheduler={scheduler!r} needs Dask. In the checkout, run: pip install ".[cluster]"'
        ) from None
    try:
        return Client(scheduler, timeout=_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler responds at {scheduler}: {error}. Check the address, or start one with `dask "
            "scheduler`."
        ) from None


def _wait_for_result(client: Any, future: Any) -> Any:
    """Return the result of `future`. Raise InputError once the cluster has no workers, where Dask would block."""
    while True:
        try:
            return future.result(timeout=_TIMEOUT_SECONDS).value
        except TimeoutError:
            if not client.nthreads():
                raise InputError("The Dask cluster has no workers. Start some with `dask worker`.") from None


def _map_on_cluster[S, T, R](
    function: Callable[[S, T], R], shared_input: S, items: Sequence[T], scheduler: str
) -> Iterator[R]:
    with _connect_client(scheduler) as client:
        with warnings.catch_warnings():
            # Submitted as a task, not scattered: Dask cannot restore scattered data after its worker dies.
            warnings.filterwarnings("ignore", "Sending large graph")
            shared_future = client.submit(_return_argument, _OpaqueValue(shared_input), pure=False)
        futures = [
            client.submit(_call_unwrapped, function, shared_future, _OpaqueValue(item), pure=False, priority=-index)
            for index, item in enumerate(items)
        ]
        # Dropping each future lets the cluster free its result.
        futures.reverse()
        while futures:
            yield _wait_for_result(client, futures.pop())
