import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import device_process
import jobs
import pytest
import standin


@pytest.fixture(scope="session")
def processes():
    """One for each device, started when it is first needed.

    The stand-in would become the accelerator of every other test, and an assert on CUDA would fail them all.
    """
    started = {}
    yield started
    for process in started.values():
        process.shutdown()


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    jobs.write_data(folder := tmp_path_factory.mktemp("devices"))
    return folder


@pytest.fixture(params=["standin", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture
def there(device, processes, data):
    """Calls function(device, *arguments) in that device's process, in a new folder beside the data."""

    if device == standin.NAME and not standin.is_possible():
        pytest.skip("this torch has no backend for devices written in Python")

    def call(function, *arguments):
        if device not in processes:
            spawn = multiprocessing.get_context("spawn")
            processes[device] = ProcessPoolExecutor(1, spawn, device_process.start, (device,))
        try:
            return processes[device].submit(device_process.call, data, function, device, *arguments).result()
        except BrokenProcessPool:
            del processes[device]
            raise

    return call
