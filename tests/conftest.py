import pytest

from rlpe_offline import RlpeError


@pytest.fixture
def write(tmp_path):
    """Writes a log, given as text or bytes, and returns its path."""

    def written(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return written


@pytest.fixture(autouse=True)
def messages_as_written(monkeypatch):
    """Errors name flags, as their source does. tests/api/test_errors.py tests Python's spelling."""
    monkeypatch.setattr(RlpeError, "respell", str)
