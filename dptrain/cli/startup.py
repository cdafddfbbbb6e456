"""A quick start and a quick end for the command's process. Importing dptrain never does any of this.

torch and SciPy make a great many objects that live as long as the process. Left alone, the garbage collector
walks them again and again while they are imported, and Python takes them apart one by one at exit.
"""

import atexit
import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from dptrain.usercode import user_code_has_run

_frozen = False


@contextmanager
def loading_libraries() -> Iterator[None]:
    """For a command's first large imports. The collector pauses, and afterwards skips all that they made.

    Once torch is loaded it does nothing, since the garbage of any work so far would never be freed.
    """
    global _frozen
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        _frozen = True
        atexit.register(gc.unfreeze)  # a frozen object could keep a user's file from being closed


def end_process(status: int) -> NoReturn:
    """Exit with `status`, and leave the objects to the operating system if none can need closing.

    dptrain closes each of its files as it writes it, and libraries tidy up in their exit handlers, which do
    run. A user's code may count on Python to flush a file, and a profiler has yet to write its results, so
    those get an ordinary exit, as does a thread that Python would wait for.
    """
    profiled = sys.getprofile() or sys.gettrace() or _is_monitored()
    threads = [thread for thread in threading.enumerate() if not thread.daemon]
    if _frozen and not (user_code_has_run() or profiled or len(threads) > 1):
        with suppress(AttributeError, OSError, ValueError):  # a closed stream is left to Python
            atexit._run_exitfuncs()
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
    sys.exit(status)


def _is_monitored() -> bool:
    """Whether a debugger or a profiler uses sys.monitoring, as cProfile does from Python 3.12 on."""
    monitoring = getattr(sys, "monitoring", None)
    return monitoring is not None and any(monitoring.get_tool(tool) for tool in range(6))
