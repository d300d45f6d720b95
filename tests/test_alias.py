"""`nbdl.alias("torch")`, `nbdl run`, and what is said of names that nbdl lacks."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import nbdl
from nbdl.cli import main

IMPORTS = """
import importlib.util, multiprocessing, pickle, sys, warnings
import torch, torch.nn.functional as F, torch.utils.data.dataloader, torch.autograd.gradcheck
import torch.backends.cudnn as cudnn, torch.nn.parallel, torch.onnx, torch.distributed as dist
import torchvision.transforms as transforms, torchvision
from torchvision.io import read_image, read_video
from torch import nn, optim, Tensor, multiprocessing as mp
from torch.nn.modules.linear import Linear
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.optim.lr_scheduler import StepLR
from torch.optim.adamw import AdamW
from torch.utils.data.sampler import Sampler
from torch.utils.data._utils.collate import default_collate
from torch.utils.dlpack import from_dlpack
from torch.utils.tensorboard import SummaryWriter
from torch.utils.checkpoint import checkpoint
import beside, nbdl


def refusal(code):
    try:
        exec(code)
    except (AttributeError, ImportError, NotImplementedError) as failure:
        return f"{type(failure).__name__}: {failure}"


def in_a_child():
    return torch.nn.Linear is nbdl.nn.Linear


if __name__ == "__main__":
    assert sys.argv[1:] == ["--hybrid", "--", "-h"], sys.argv
    assert nn is nbdl.nn and F is nn.functional and read_image is nbdl.vision.io.read_image
    assert transforms is nbdl.vision.transforms is torchvision.transforms
    assert nn.__name__ == nn.__spec__.name == "nbdl.nn" and importlib.util.find_spec("torch")
    assert (Linear, AdamW, Tensor) == (nn.Linear, optim.AdamW, nbdl.Tensor)
    assert default_collate is torch.utils.data.dataloader.default_collate is nbdl.utils.data.default_collate
    assert torch.autograd.gradcheck is nbdl.autograd.checking.gradcheck
    assert type(pickle.loads(pickle.dumps(nn.Linear(2, 2)))) is Linear
    assert torch.__version__ >= "2.2" and torch.__version__ < (3,) and nbdl.__version__ < "2"
    assert repr((torch.float32, torch.ones(2).shape)) == "(torch.float32, torch.Size([2]))"
    assert not (dist.is_initialized() or torch.jit.is_scripting() or torch.version.cuda or isinstance(1, DDP))
    assert not torch.compiler.is_compiling() and torch.autograd.grad_mode.no_grad is nbdl.no_grad
    assert not hasattr(torch, "core") and not hasattr(F, "nothing")
    for code, start in {
        "torch.nothing": "AttributeError: nbdl lacks nothing",
        "torchvision.datasets.Nothing": "AttributeError: nbdl lacks vision.datasets.Nothing",
        "import torch.ops": "ModuleNotFoundError: nbdl lacks torch.ops",
        "from torch import nothing": "ModuleNotFoundError: nbdl lacks torch.nothing",
        "from torch.nn import Nothing": "ModuleNotFoundError: nbdl lacks nn.Nothing",
        "torch.eye(2).to_sparse()": "AttributeError: nbdl lacks Tensor.to_sparse, and sparse tensors",
        "SummaryWriter()": "NotImplementedError: nbdl lacks torch.utils.tensorboard.SummaryWriter",
        "torch.profiler.ProfilerActivity.CPU": "AttributeError: nbdl lacks torch.profiler.Prof",
    }.items():
        assert refusal(code).startswith(start), refusal(code)
    x = torch.ones(2, requires_grad=True)
    assert not hasattr(x, "indices")
    x.indices = 3
    with warnings.catch_warnings(record=True, action="always") as said:
        for _ in range(2):
            checkpoint(torch.jit.script(torch.mul), x, other=x.indices, use_reentrant=False).sum().backward()
    assert x.grad.tolist() == [6, 6] and [each.category for each in said] == [nbdl.FallbackWarning]
    nbdl.alias("torch")
    with mp.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(in_a_child).get(120)
    sys.exit(7)
"""

TRAINING = """
import torch
from nbdl.base.context import local

w = torch.ones(3, requires_grad=True)
optimizer = torch.optim.SGD([w], lr=0.25)
for _ in range(4):
    optimizer.zero_grad()
    (w * w).sum().backward()
    optimizer.step()
print(w, local.context.recorder.stats.native_calls > 0)
torch.nn.Linear(4, 2)(w)
"""


def run(folder, source, *options, arguments=()):
    (folder / "beside.py").touch()
    (folder / "script.py").write_text(source)
    command = [sys.executable, "-m", "nbdl", "run", *options, str(folder / "script.py"), *arguments]
    environment = {**os.environ, "PYTHONPATH": str(Path(nbdl.__file__).parent.parent)}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def test_every_form_of_import_gives_nbdl(tmp_path):
    done = run(tmp_path, IMPORTS, "--as", "torch", arguments=["--hybrid", "--", "-h"])
    assert (done.returncode, done.stderr) == (7, "")


def test_a_hybrid_run_is_native_and_its_traceback_is_the_scripts(tmp_path):
    done = run(tmp_path, TRAINING, "--as=torch", "--hybrid")
    assert done.stdout == "tensor([0.0625, 0.0625, 0.0625], requires_grad=True) True\n", done.stderr
    assert done.returncode == 1 and "expected 4 features" in done.stderr
    assert done.stderr.count('  File "') == 1 and 'script.py", line 12' in done.stderr


def test_bad_command_lines(capsys):
    assert main(["run", "no-such-script.py"]) == 2
    for arguments in (["run"], ["run", "--fast", "x.py"], ["run", "--as", "jax", "x.py"]):
        with pytest.raises(SystemExit, match="2"):
            main(arguments)
    said = capsys.readouterr().err
    assert all(text in said for text in ("cannot open", "expected a script", "'--fast'", "'jax'"))


def test_the_alias_is_refused_beside_the_real_torch():
    real = importlib.import_module("torch")
    with pytest.raises(RuntimeError, match="imported already"):
        nbdl.alias("torch")
    with pytest.raises(ValueError, match="'jax'"):
        nbdl.alias("jax")
    assert sys.modules["torch"] is real and repr(nbdl.float32) == "nbdl.float32"


@pytest.mark.parametrize(
    "package",
    [
        "",
        *nbdl._PACKAGES,
        "nn.functional",
        "nn.init",
        "optim.lr_scheduler",
        "utils.data",
        "vision.transforms",
    ],
)
def test_every_package_says_that_nbdl_lacks_a_name(package):
    module = importlib.import_module(f"nbdl.{package}".rstrip("."))
    with pytest.raises(AttributeError, match=f"nbdl lacks {package}.?nothing"):
        _ = module.nothing


def test_a_near_miss_is_suggested():
    with pytest.raises(AttributeError, match="Did you mean 'Linear'"):
        _ = nbdl.nn.Linaer
