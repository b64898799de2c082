"""Execution of isolated_tasks in a child process with a memory limit and a timeout, so no file crashes the server."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from dimlens.core.errors import InputError
from dimlens.core.inputs import limits
from dimlens.core.inputs.readers import isolated_tasks
from dimlens.core.inputs.readers.parse_errors import build_corruption_error
from dimlens.core.utils import memory
from dimlens.core.utils.formatting import format_byte_count
from dimlens.core.utils.process import ProcessCrashError, SupervisedProcess, call_function_in_file

# The timeout is the base plus the time to read the file at the minimum rate.
_BASE_TIMEOUT_SECONDS, _MIN_BYTES_PER_SECOND = 120, 100_000
# The memory limit is the base plus a multiple of the file's unpacked size, if that is known.
_BASE_MEMORY_BYTES, _MAX_EXPANSION_RATIO = 2**29, 10
# Shared libraries count toward the child's resident memory, though this process maps them too.
_LIBRARY_BYTES = 2**27
_REDUCE_SIZE_ADVICE = "Save only the rows and columns of the table, without long text that repeats."


def run_isolated[R](task: Callable[..., R], path: Path, *arguments: object, unpacked_bytes: int | None = None) -> R:
    """Return the result of `task(path, *arguments)`.

    Raise InputError if the task or its library rejects the file, crashes or exceeds a limit.
    """
    max_bytes = limits.MAX_UNPACKED_BYTES
    if unpacked_bytes is not None:
        max_bytes = _BASE_MEMORY_BYTES + _MAX_EXPANSION_RATIO * unpacked_bytes
    max_bytes = min(max_bytes, memory.get_available_memory())
    timeout_seconds = _BASE_TIMEOUT_SECONDS + path.stat().st_size / _MIN_BYTES_PER_SECOND
    over_limit = f"unpacks to more than the limit of {format_byte_count(max_bytes)} in memory for a file of its size"
    # Importing isolated_tasks by name would load this whole package, with pandas and SciPy, for every file.
    call = partial(call_function_in_file, isolated_tasks.__file__, "run_task", task.__name__, path, *arguments)
    process = SupervisedProcess(discard_stderr=True)
    try:
        process.set_limits(timeout_seconds, max_bytes + _LIBRARY_BYTES)
        if isinstance(result := process.run_task(call, lambda _: None), Exception):
            raise build_corruption_error(result) if isinstance(result, ChildProcessError) else result
        return result
    except MemoryError:
        raise InputError(f"The file {over_limit}. {_REDUCE_SIZE_ADVICE}") from None
    except TimeoutError:
        raise InputError(f"Reading timed out after {timeout_seconds:.0f} s. Save a subset of its rows.") from None
    except ProcessCrashError as crash:
        # Native code aborts on a failed allocation as it does on corrupt data.
        raise InputError(
            f"The reader crashed ({crash}): the file is corrupt, or it {over_limit}. {_REDUCE_SIZE_ADVICE}"
        ) from None
    finally:
        process.kill()
