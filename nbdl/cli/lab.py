"""`nbdl lab`: JupyterLab, on the user's own copy of the notebooks."""

from __future__ import annotations

import io
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

TOUR = "tour.ipynb"

_PACKAGE = Path(__file__).parent.parent


class LabError(Exception):
    """Something the user can put right, so it is shown without a traceback."""


def launch(folder: Path, options: Sequence[str]) -> int:
    if find_spec("jupyterlab") is None:
        raise LabError(f"JupyterLab is not installed; run: {sys.executable} -m pip install jupyterlab")
    folder = folder.expanduser().absolute()
    copied = copy_notebooks(folder)
    note = f"copied {', '.join(copied)}" if copied else "kept as you left them"
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # it may lack a letter of the folder's name
    print(f"Notebooks are in {folder} ({note}).", flush=True)

    # The file is for the browser that JupyterLab opens; the URL is for one that the user opens.
    command = [sys.executable, "-m", "jupyterlab", str(folder / TOUR)]
    if not any("default_url" in option for option in options):
        command.append(f"--LabApp.default_url=/lab/tree/{TOUR}")
    command += options
    # `!pip install` in a cell should reach the kernel's environment even if nobody activated it.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    environment = {**os.environ, "PATH": path, **_instead_of_home()}
    if sys.platform == "win32":
        # Ctrl-C reaches both processes, and this one would kill JupyterLab before it had stopped its kernels.
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call(command, cwd=folder, env=environment)
    # Becoming JupyterLab leaves Ctrl-C, its "shut down?" prompt and the exit status to it.
    os.execve(sys.executable, command, environment)


def _instead_of_home() -> dict[str, str]:
    """Variables that move what Jupyter has to write out of a read-only home, where it would not start."""
    from jupyter_core import paths

    data, lab = paths.jupyter_data_dir(), os.path.join(paths.jupyter_config_dir(), "lab")
    usual = {
        "JUPYTER_RUNTIME_DIR": paths.jupyter_runtime_dir(),
        "JUPYTER_DATA_DIR": data,
        "JUPYTERLAB_WORKSPACES_DIR": os.path.join(lab, "workspaces"),
    }
    if not os.path.isdir(settings := os.path.join(lab, "user-settings")):  # otherwise they still apply
        usual["JUPYTERLAB_SETTINGS_DIR"] = settings
    refused = [name for name, folder in usual.items() if not os.environ.get(name) and not _writable(folder)]
    if not refused:
        return {}
    try:
        spare = tempfile.mkdtemp(prefix="nbdl-jupyter-")
    except OSError:
        raise LabError(
            f"Jupyter can write neither in {usual[refused[0]]} nor in a temporary folder; set TMPDIR to one"
        ) from None
    print(f"Jupyter cannot write in {usual[refused[0]]}, so it keeps its state in {spare}.", flush=True)
    moved = {name: os.path.join(spare, name.lower()) for name in refused}
    if "JUPYTER_DATA_DIR" in moved:  # so that the user's kernels and extensions are still found
        moved["JUPYTER_PATH"] = os.pathsep.join(filter(None, [os.environ.get("JUPYTER_PATH"), data]))
    return moved


def _writable(folder: str) -> bool:
    """Whether it can be written in, or else made."""
    path = Path(folder).absolute()
    nearest = next((each for each in (path, *path.parents) if os.path.exists(each)), path)
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK)


def shipped_notebooks() -> list[Path]:
    # A wheel has them inside the package; an editable install has them beside it.
    for folder in (_PACKAGE / "_notebooks", _PACKAGE.parent / "notebooks"):
        if (folder / TOUR).is_file():
            return sorted(folder.glob("*.ipynb"))
    raise LabError(f"the notebooks are missing from {_PACKAGE}; install nbdl again")


def copy_notebooks(folder: Path) -> list[str]:
    """Copy the notebooks that `folder` lacks, and return their names."""
    notebooks = shipped_notebooks()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return [source.name for source in notebooks if _create(folder / source.name, source.read_bytes())]
    except OSError as failure:
        reason = "it is not a folder" if isinstance(failure, FileExistsError) else failure.strerror
        raise LabError(
            f"cannot copy the notebooks to {folder}: {reason}; choose another with --dir"
        ) from None


def _create(target: Path, content: bytes) -> bool:
    """Make `target` whole or not at all, unless it exists."""
    if os.path.lexists(target):
        return False
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        try:
            os.link(draft, target)  # Unlike a rename, this fails if the file appeared meanwhile.
        except OSError:
            if os.path.lexists(target):
                return False
            draft.rename(target)  # The file system has no hard links.
        return True
    finally:
        draft.unlink(missing_ok=True)
