import pytest
import tape


@pytest.fixture
def taped(monkeypatch, tmp_path):
    return tape.recording(monkeypatch, tmp_path)
