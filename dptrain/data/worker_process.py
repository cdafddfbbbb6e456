"""What runs in each process of workers.py."""

import gc
import multiprocessing
import os
import pickle
import signal
import stat
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dptrain.usercode import import_file

_ALIGNMENT = 64
_DESCRIPTORS = "/proc/self/fd"
_given: Any = None  # the work and the trial. A worker that was not forked gets them pickled.
_users_files: list[Path] = []


class OpenFile(NamedTuple):
    """A descriptor, as it was when the workers were forked."""

    number: int
    inode: int
    position: int | None  # None for a socket or a pipe


def open_files() -> list[OpenFile]:
    """This process's files, sockets and pipes, apart from the standard streams. Only Linux lists them."""
    found = []
    for number in map(int, os.listdir(_DESCRIPTORS)):
        with suppress(OSError):  # such as the listing's own, which is closed by now
            status = os.fstat(number)
            if stat.S_ISREG(status.st_mode):
                found.append(OpenFile(number, status.st_ino, os.lseek(number, 0, os.SEEK_CUR)))
            elif stat.S_ISSOCK(status.st_mode) or stat.S_ISFIFO(status.st_mode):
                found.append(OpenFile(number, status.st_ino, None))
    return [file for file in found if file.number > 2]


def begin(given: Any, users_files: list[Path], inherited: list[OpenFile], told_to_end: Any) -> None:
    """Make a new process into a worker."""
    global _given, _users_files
    _given = given
    _users_files = users_files
    gc.freeze()  # What a fork inherited is not its own to finalise.
    # A signal to the whole group is for the training process, which finishes its step and then ends these.
    for name in ("SIGINT", "SIGUSR1", "SIGUSR2"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for file in inherited:
        _stop_sharing(file)
    torch.set_num_threads(1)
    threading.Thread(target=_end_with_parent, args=(told_to_end,), daemon=True).start()


def _stop_sharing(file: OpenFile) -> None:
    """Give a file a position of this process's own, and make a socket or a pipe fail.

    Otherwise two workers that read one archive, or ask one database, could each get the other's item.
    """
    try:
        if os.fstat(file.number).st_ino != file.inode:
            return
    except OSError:  # it has been closed since
        return
    own = None
    if file.position is not None:
        import fcntl  # Windows has none, and does not fork

        access = fcntl.fcntl(file.number, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
        if access & os.O_ACCMODE == os.O_WRONLY:  # such as a log
            return
        with suppress(OSError):
            own = os.open(f"{_DESCRIPTORS}/{file.number}", access)
            os.lseek(own, file.position, os.SEEK_SET)
    if own is None:
        own = os.open(os.devnull, os.O_PATH)  # which can be neither read nor written
    os.dup2(own, file.number, inheritable=False)
    os.close(own)


def _end_with_parent(told_to_end: Any) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    forker = os.getppid()
    # Another fork of the parent may keep its sentinel open, and then only the parent's id shows its death.
    while not wait([told_to_end, parent.sentinel], timeout=1) and os.getppid() == forker:
        pass
    os._exit(0)


def _work_and_trial() -> tuple[Callable[[Any], object], Callable[[], object] | None]:
    global _given
    if isinstance(_given, bytes):
        for path in _users_files:  # A pickle names the classes in them, and does not hold them.
            import_file(path)
        _given = pickle.loads(_given)
    return _given


def try_out() -> object:
    """The result of the trial."""
    _, trial = _work_and_trial()
    return trial() if trial else None


def work_on(block: object) -> tuple[float, Tensor]:
    """The seconds that a block took, and its result for `unpacked`."""
    work, _ = _work_and_trial()
    began = time.perf_counter()
    try:
        packed = _packed(work(block))
    except Exception:  # The user's own errors need not pickle, and the caller will meet this one itself.
        raise RuntimeError("the block failed") from None
    return time.perf_counter() - began, packed


def _packed(result: object) -> Tensor:
    """uint8 in shared memory: the number of parts and their sizes, then a pickle, and then its arrays.

    So the message that goes through the pipe is short, and a worker that is killed leaves no half of one.
    """
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(result, protocol=5, buffer_callback=arrays.append)
    parts = [memoryview(pickled), *(array.raw() for array in arrays)]
    sizes = [part.nbytes for part in parts]
    *starts, end = _starts(sizes)
    packed = torch.empty(end, dtype=torch.uint8, device="cpu").share_memory_()
    packed[: starts[0]].view(torch.int64).numpy()[: len(sizes) + 1] = [len(sizes), *sizes]
    memory = packed.numpy().data
    for start, part in zip(starts, parts, strict=True):
        memory[start : start + part.nbytes] = part
    return packed


def unpacked(packed: Tensor) -> Any:
    """A block's result. Its arrays lie in the shared memory."""
    header = packed.view(torch.int64)
    sizes = header[1 : 1 + int(header[0])].tolist()
    memory = packed.numpy().data
    pickled, *arrays = (memory[at : at + size] for at, size in zip(_starts(sizes), sizes, strict=False))
    return pickle.loads(pickled, buffers=arrays)


def _starts(sizes: list[int]) -> list[int]:
    """Where each part starts, after the header, and lastly where they end."""
    return list(accumulate(size + -size % _ALIGNMENT for size in [8 * (len(sizes) + 1), *sizes]))
