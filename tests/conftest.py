import pytest


@pytest.fixture(autouse=True, scope="session")
def _private_code_cache(tmp_path_factory):
    """Tests, and the processes that they start, must neither read nor fill the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NBDL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("NBDL_CACHE_MB", raising=False)
        yield


@pytest.fixture(autouse=True)
def _inquiries_must_not_fail(monkeypatch):
    """In use, a fault in following an error back is swallowed, so that the error itself arrives."""
    from nbdl.core.causes import state

    monkeypatch.setattr(state, "strict", True)
