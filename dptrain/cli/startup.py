"""A quicker start for the command's process. Importing dptrain never does this."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading_libraries() -> Iterator[None]:
    """Pauses the garbage collector while a command makes its large imports.

    torch and SciPy make a great many objects that live as long as the process. The collector would walk
    them again and again while they are imported, and find no garbage.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
