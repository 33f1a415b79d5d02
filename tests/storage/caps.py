"""What any input must give: a result or one line, quickly and in little memory."""

import contextlib
import time
import tracemalloc
import warnings

from canter.errors import CanterError

SECONDS, BYTES, LENGTH = 5, 300_000_000, 700


def outcome(read, *arguments):
    """What `read` returns, or the error that it raises. Time is this thread's own."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="error"))
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        start = time.thread_time()
        try:
            result = read(*arguments)
        except CanterError as error:
            result = error
            assert str(error).isprintable() and len(str(error)) < LENGTH, str(error)
        assert time.thread_time() - start < SECONDS
        assert tracemalloc.get_traced_memory()[1] < BYTES
    return result


def refusal(read, *arguments):
    result = outcome(read, *arguments)
    assert isinstance(result, CanterError)
    return str(result)
