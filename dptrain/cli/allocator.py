"""glibc's allocator, set for training. The command does this; importing dptrain never does."""

import ctypes
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Tell glibc to keep freed memory for reuse. Other C libraries are left as they are.

    By default glibc hands large freed blocks back to the system, and the next chunk faults them in again page
    by page, which can cost as much as the arithmetic.
    """
    with suppress(AttributeError, OSError, TypeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
