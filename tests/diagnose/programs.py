"""The registries of sound and unsound training programs, and what those programs share.

A sound program returns its losses. An unsound one holds one mistake, on the line marked `# <- here`. It
either raises, or returns its losses and a function that says whether the mistake did its harm.
"""

import contextlib
import dataclasses
import importlib
import inspect
import pathlib
from collections.abc import Callable
from typing import NamedTuple

import nbdl as torch
from nbdl import nn

MODES = ("eager", "hybrid", "compiled")
_mode = ["eager"]
_programs = {}


class Outcome(NamedTuple):
    losses: list[float]
    harmed: Callable[[], bool] | None = None


@dataclasses.dataclass(frozen=True)
class Program:
    function: Callable
    kind: str | None = None
    """The finding that the mistake deserves. None for a sound program."""
    raises: type[Exception] | None = None

    @property
    def name(self):
        return self.function.__name__

    @property
    def filename(self):
        return self.function.__code__.co_filename

    @property
    def line(self):
        """The guilty one."""
        lines, first = inspect.getsourcelines(self.function)
        (found,) = (first + i for i, text in enumerate(lines) if text.rstrip().endswith("# <- here"))
        return found

    @property
    def modes(self):
        """Every program runs eagerly and in `hybrid()`. Some also have a part that can be compiled."""
        source = inspect.getsource(self.function)
        return MODES if "fit(" in source or "compiled" in source else MODES[:2]

    def run(self, mode="eager"):
        torch.manual_seed(0)
        _mode.append(mode)
        try:
            with torch.hybrid() if mode == "hybrid" else contextlib.nullcontext():
                result = self.function()
        finally:
            _mode.pop()
        return Outcome(result) if self.kind is None else Outcome(*result)


def sound(function):
    return _register(Program(function))


def unsound(kind, raises=None):
    return lambda function: _register(Program(function, kind, raises))


def _register(program):
    assert _programs.setdefault(program.name, program) is program, f"two programs are called {program.name}"
    return program.function


def load(folder):
    """The programs in "sound" or in "unsound", by name."""
    path = pathlib.Path(__file__).with_name(folder)
    for file in sorted(path.glob("*.py")):
        importlib.import_module(f"tests.diagnose.{folder}.{file.stem}")
    return {name: one for name, one in _programs.items() if (one.kind is None) == (folder == "sound")}


def compiled(function_or_module):
    """`nbdl.compile` in the mode "compiled", and nothing in the others."""
    return torch.compile(function_or_module) if _mode[-1] == "compiled" else function_or_module


def fit(model, loss_of, optimizer=None, steps=30, batches=((),)):
    """The usual loop. `loss_of` is called with each of `batches` in turn."""
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)

    @compiled
    def step(*batch):
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        return loss

    return [step(*batches[i % len(batches)]).item() for i in range(steps)]


def adam(*modules, lr=0.01):
    return torch.optim.Adam([p for module in modules for p in module.parameters()], lr=lr)


def mlp(*sizes, act=nn.ReLU):
    layers = []
    for inputs, outputs in zip(sizes, sizes[1:], strict=False):  # noqa: RUF007
        layers += [nn.Linear(inputs, outputs), act()]
    return nn.Sequential(*layers[:-1])


def table(rows=24, columns=6, classes=4):
    """Standardised features, and labels that follow from them."""
    x = torch.randn(rows, columns)
    return x, x[:, :classes].argmax(1)


def curve(rows=24, columns=6):
    """Standardised features, and one number for each row, in a column."""
    x = torch.randn(rows, columns)
    return x, x[:, :1] - 0.5 * x[:, 1:2] + 0.05 * torch.randn(rows, 1)


def images(count=8, channels=1, side=8, classes=4):
    return torch.rand(count, channels, side, side), torch.arange(count) % classes


def sentences(count=6, length=5, words=11):
    return torch.randint(1, words, (count, length))


def split(size, *tensors):
    return list(zip(*(tensor.split(size) for tensor in tensors), strict=True))
