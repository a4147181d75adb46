import pytest

from build_folder import built


@pytest.fixture(scope="session", autouse=True)
def compile_cache(tmp_path_factory):
    """Keeps the library and every command that a test starts out of the user's cache."""
    folder = tmp_path_factory.mktemp("compile-cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEPC_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session")
def stepc_command():
    """The path of the `stepc` program."""
    return built("stepc")
