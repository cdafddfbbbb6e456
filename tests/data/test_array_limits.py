"""Arrays past a limit are refused by their headers, before memory is set aside for them."""

import io
import zipfile

import numpy as np
import pytest
from own_data import encoded, read, read_new, settings

from dptrain.errors import DptrainError


def header(shape, dtype="<f4"):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": dtype, "fortran_order": False, "shape": shape})
    return stream.getvalue()


@pytest.mark.parametrize(
    ("members", "compression", "message"),
    [
        (
            {"x.npy": header((1000, 10**6))},
            zipfile.ZIP_DEFLATED,
            r"2 GB once unpacked.\n.*dataset.memory_gb=4",
        ),
        ({f"{n}.npy": header((100, 10**6)) for n in range(6)}, zipfile.ZIP_DEFLATED, "2 GB once unpacked"),
        ({"x.npy": header((10,), "<U100000000")}, zipfile.ZIP_STORED, "2 GB once unpacked"),
        ({"x.npy": header((10**12, 0))}, zipfile.ZIP_STORED, "100,000,000 rows"),
        ({f"{n}.npy": b"" for n in range(10_001)}, zipfile.ZIP_STORED, "10,000 arrays"),
        ({"x.npy": header((1,))}, zipfile.ZIP_BZIP2, "savez_compressed"),
    ],
)
def test_an_archive_past_a_limit_is_refused(tmp_path, members, compression, message):
    with zipfile.ZipFile(tmp_path / "rows.npz", "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    with pytest.raises(DptrainError, match=message):
        read(settings("arrays", tmp_path / "rows.npz"))


def test_the_limit_is_a_setting_and_holds_for_new_rows_too(tmp_path):
    path = tmp_path / "rows.npz"
    np.savez_compressed(path, x=np.random.default_rng(0).random((20, 100)), y=np.arange(20) % 2)
    with pytest.raises(DptrainError, match="once unpacked"):
        read(settings("arrays", path, memory_gb=1e-5))
    config = settings("arrays", path, memory_gb=1e-4)
    encoding, _, _ = encoded(config)
    (tmp_path / "new.npy").write_bytes(header((1000, 100)))
    with pytest.raises(DptrainError, match="once unpacked"):
        read_new(config, encoding, tmp_path / "new.npy")
