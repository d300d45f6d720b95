"""Two corners of the matrix in `matrix.py`."""

import pytest

from tests.browser import chromium
from tests.browser.lab import ROOT
from tests.install.installing import Installation, commit_working_tree, lower_bounds


@pytest.fixture(scope="module")
def browser():
    with chromium.launch() as browser:
        yield browser


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    return commit_working_tree(tmp_path_factory.mktemp("repository"))


def test_the_wheel_works_at_the_lowest_versions_in_an_awkward_place(browser, repository, tmp_path):
    installation = Installation(tmp_path, repository, awkward=True)
    installation.install("wheel", lowest=True)
    versions = installation.versions()
    if versions["Python"].startswith("3.11."):
        assert all(f"{versions[name]}.".startswith(f"{bound}.") for name, bound in lower_bounds().items())
    installation.check()
    installation.tour(browser)
    installation.remove()


def test_a_git_url_gives_the_tour_with_the_panel_at_the_newest_versions(browser, repository, tmp_path):
    installation = Installation(tmp_path, repository)
    installation.install("git")
    installation.tour(browser)
    installation.remove()
