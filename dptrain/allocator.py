"""What is asked of glibc's allocator. Other C libraries are left as they are."""

import ctypes
from contextlib import suppress

# The numbers of mallopt's parameters, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def keep_freed_memory() -> None:
    """Tell glibc to keep freed memory for reuse. The command does this; importing dptrain never does.

    By default glibc hands large freed blocks back to the system, and the next chunk faults them in again page
    by page, which can cost as much as the arithmetic.
    """
    with suppress(AttributeError, OSError, TypeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def return_freed_memory() -> None:
    """Give the freed pages back to the system now, which changes no setting.

    Large blocks that come and go among small, lasting ones leave holes that glibc does not reuse. Those of a
    sharded model's gathered weights would add up to several times the whole model.
    """
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
