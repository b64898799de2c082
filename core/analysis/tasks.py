"""Declaration of cached tasks: the results other than scores that an Analysis computes once and stores."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any


@dataclass(frozen=True)
class NotApplicableResult:
    """The result of a task that does not apply to its input. Unlike a failure, it is deterministic and is cached."""

    reason: str


class CachedTask[R]:
    """A module-level `function(analysis, progress, **arguments)`, declared with `cached_task`."""

    def __init__(
        self,
        function: Callable[..., R],
        title: str,
        embedding_arguments: Sequence[str],
        uses_label: bool,
        uses_metadata: bool,
    ) -> None:
        parameters = inspect.signature(function).parameters
        if unknown_names := [name for name in embedding_arguments if name not in parameters]:
            raise TypeError(f"embedding_arguments names {unknown_names}, which {function.__name__} does not take.")
        self.function = function
        self.title = title
        self.embedding_arguments = tuple(embedding_arguments)
        self.uses_label = uses_label
        self.uses_metadata = uses_metadata
        update_wrapper(self, function)  # type: ignore[arg-type]

    def __reduce__(self) -> str:
        """Pickle by name, so that a worker imports the task."""
        return self.function.__name__

    def get_embedding_key(self, arguments: Mapping[str, Any]) -> str | None:
        """Return the first single embedding key in `arguments`, or None if there is none."""
        values = (arguments.get(name) for name in self.embedding_arguments)
        return next((value for value in values if isinstance(value, str)), None)


def cached_task[R](
    title: str, *, embedding_arguments: Sequence[str] = (), uses_label: bool = True, uses_metadata: bool = False
) -> Callable[[Callable[..., R]], CachedTask[R]]:
    """Return a decorator that declares a CachedTask.

    title : shown beside the task's progress bar
    embedding_arguments : the parameters that take an embedding key, a list of keys, or None. The cache key includes
        the coordinates of those embeddings.
    uses_label : False if the result is the same for every label column
    uses_metadata : True if the result changes when a metadata column is added or removed
    """
    return partial(
        CachedTask,
        title=title,
        embedding_arguments=embedding_arguments,
        uses_label=uses_label,
        uses_metadata=uses_metadata,
    )
