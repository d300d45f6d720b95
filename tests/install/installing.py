"""Installing nbdl as a user does: in a new environment, away from the checkout, with no Node or compiler."""

import os
import re
import shutil
import subprocess
import sys
import tomllib

from tests.browser.lab import ROOT, open_lab, serve
from tests.browser.tour import run_tour

SOURCES = ("wheel", "sdist", "git")
AWKWARD = "my café 学"


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    said = done.stdout.decode(errors="replace")
    assert done.returncode == 0, said[-5000:]
    return said


def commit_working_tree(copy):
    """So that what is tested includes changes not yet committed."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    # Inside a git hook these variables would point every command at the real repository.
    alone = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in [["init"], ["add", "."], ["commit", "--no-verify", "-m", "Test"]]:
        run("git", *settings, *arguments, cwd=copy, env=alone)
    return copy


def lower_bounds():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    return dict(re.match(r"([\w-]+)>=([\d.]+)", each).groups() for each in declared)


def _numbers(version):
    return tuple(map(int, version.split(".")))


class Installation:
    """An environment in `folder`. An awkward one has an odd path, the C locale and a read-only home."""

    def __init__(self, folder, repository, python=sys.executable, awkward=False, user=None):
        self._folder = folder / AWKWARD if awkward else folder / "plain"
        self._awkward, self._programs = awkward, self._folder / "venv/bin"
        self._tree = shutil.copytree(repository, self._folder / "repository")
        self._work, home = self._folder / "work", self._folder / "home"
        for each in self._work, home:
            each.mkdir()
        self._as = {}
        if user is not None:
            import pwd

            account = pwd.getpwnam(user)
            self._as = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
            run("chown", "-R", f"{account.pw_uid}:{account.pw_gid}", self._folder)
        if awkward:
            home.chmod(0o555)
            if os.access(home, os.W_OK) and user is None:  # root writes anywhere, except below a file
                home = self._tree / "README.md" / "home"

        dropped = ("PYTHON", "JUPYTER", "IPYTHON", "VIRTUAL_ENV", "NBDL", "XDG")
        self._environment = {k: v for k, v in os.environ.items() if not k.startswith(dropped)}
        self._environment |= {"PATH": str(self._programs), "HOME": str(home), "TMPDIR": str(self._work)}
        if awkward:
            self._environment["LC_ALL"] = "C"
        # pip needs its settings and its cache, which only their owner can reach.
        self._for_pip = {
            k: v for k, v in os.environ.items() if user is None and k.startswith(("HOME", "XDG"))
        }
        self._run(python, "-m", "venv", self._programs.parent)
        (self._programs / "git").symlink_to(shutil.which("git"))
        tools = ["node", "npm", "cc", "gcc", "clang", "ld"]
        assert not any(shutil.which(tool, path=self._programs) for tool in tools)

    def _run(self, *command, **variables):
        return run(*command, cwd=self._work, env=self._environment | variables, **self._as)

    def _pip(self, *arguments):
        return self._run(self._programs / "pip", *arguments, **self._for_pip)

    def _lowest(self):
        """A bound may be older than this Python, and then the first release with a wheel for it stands in."""
        is_oldest = "Python 3.11." in self._run(self._programs / "python", "--version")
        for name, version in lower_bounds().items():
            if not is_oldest:
                listed = self._pip("index", "versions", "--only-binary=:all:", name)
                offered = re.search(r"Available versions: (.*)", listed)[1].split(", ")
                plain = filter(re.compile(r"[\d.]+").fullmatch, offered)
                version = min((each for each in plain if _numbers(each) >= _numbers(version)), key=_numbers)
            yield f"{name}=={version}"

    def install(self, source, lowest=False):
        if source == "git":
            requirement = f"git+{self._tree.as_uri()}"
        else:
            # `build` makes the wheel from the sdist, which shows that the sdist is whole too.
            only = ["--sdist"] if source == "sdist" else []
            run(sys.executable, "-m", "build", *only, "--outdir", self._folder / "dist", self._tree)
            (requirement,) = (self._folder / "dist").glob("*.tar.gz" if only else "*.whl")
        self._pip("install", "--no-compile", requirement, *(self._lowest() if lowest else ()))
        inside = "import nbdl, sys; assert nbdl.__file__.startswith(sys.prefix), nbdl.__file__"
        self._run(self._programs / "python", "-c", inside)

    def versions(self):
        """Of Python, and of what nbdl declares."""
        code = (
            "import importlib.metadata as m, platform, sys\n"
            "print(platform.python_version(), *map(m.version, sys.argv[1:]))"
        )
        names = list(lower_bounds())
        found = self._run(self._programs / "python", "-c", code, *names).split()
        return dict(zip(["Python", *names], found, strict=True))

    def check(self, *arguments):
        # Python takes the C locale for UTF-8. For paths it must, or it could load no extension from this one.
        variables = {"PYTHONIOENCODING": "ascii", "PYTHONWARNDEFAULTENCODING": "1"} if self._awkward else {}
        assert re.search(r"Native code +LLVM", self._run(self._programs / "nbdl", "info", **variables))
        self._run(self._programs / "python", self._tree / "tests/install/checks.py", *arguments, **variables)

    def tour(self, browser):
        command = [self._programs / "nbdl"]
        with (
            serve(self._work, command, self._environment, homeless=self._awkward, **self._as) as server,
            open_lab(browser, server) as lab,
        ):
            run_tour(lab)

    def remove(self):
        """Half a gigabyte, which pytest would keep."""
        shutil.rmtree(self._programs.parent)
