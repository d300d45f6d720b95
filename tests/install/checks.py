"""Real work for an installed nbdl, with nothing but its own dependencies: no pytest, and no oracle.

    python checks.py [--thorough] [NAME ...]

It works in the current folder. Its own tree gives the README and the doctor's programs, and never nbdl.
"""

import argparse
import contextlib
import copy
import importlib.util
import multiprocessing
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import nbdl
from nbdl import nn
from nbdl.cli.lab import copy_notebooks
from nbdl.utils.data import DataLoader, TensorDataset

ROOT = Path(__file__).parents[2]


def python(*arguments, **variables):
    done = subprocess.run([sys.executable, *arguments], env=os.environ | variables, capture_output=True)
    said = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0, said
    return said


def readme(_):
    variables = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1], variables)
    assert 1 < variables["loss"].item() < 3
    report = str(nbdl.explain(variables["step"]))
    assert "linear backward + Adam" in report, report
    report.encode(sys.stdout.encoding)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTM(16, 10, batch_first=True)

    def forward(self, x):
        return self.cell(x)[0][:, -1]


def models(thorough):
    yield nn.Sequential(nn.Linear(200, 300), nn.Tanh(), nn.Linear(300, 10)), (64, 200)
    if thorough:
        layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.AvgPool2d(2)
        yield nn.Sequential(*layers, nn.Flatten(), nn.Linear(200, 10)), (16, 3, 12, 12)
        block = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)
        yield nn.Sequential(block, nn.Flatten(), nn.Linear(80, 10)), (8, 5, 16)
        yield Recurrent(), (8, 5, 16)


def trained(model, x, y, wrap):
    optimizer = nbdl.optim.SGD(model.parameters(), 0.1, 0.9)

    @wrap
    def step():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    for _ in range(5):
        step()
    return step


def compiling(thorough):
    """Compiled training on two threads ends where eager training does."""
    nbdl.set_num_threads(2)
    for model, shape in models(thorough):
        twin, x, y = copy.deepcopy(model), nbdl.randn(shape), nbdl.randint(10, shape[:1])
        trained(model, x, y, lambda step: step)
        assert "matmul" in str(nbdl.explain(trained(twin, x, y, nbdl.compile)))
        nbdl.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=1e-3, atol=1e-4)
    nbdl.set_num_threads(1)


def mathematics(thorough):
    """Some of these call the C library, whose functions LLVM has to find in this process."""
    ones = "sin cos tan asin acos atan sinh cosh asinh atanh exp expm1 log log1p log2 log10 erf erfc lgamma"
    functions = [getattr(nbdl, name) for name in [*ones.split(), "tanh", "floor", "ceil", "round", "trunc"]]

    def everything(x):
        pairs = [each(x, x.flip(0)) for each in (nbdl.pow, nbdl.fmod, nbdl.atan2, nbdl.hypot)]
        return [*(each(x) for each in functions), *pairs]

    for dtype in [nbdl.float32, nbdl.float64][: 1 + thorough]:
        x, fast = nbdl.rand(4, dtype=dtype), nbdl.compile(everything)
        results = [fast(x) for _ in range(3)]
        assert fast.stats.eager_runs < 3
        nbdl.testing.assert_close(results[-1], everything(x))


def doctor(thorough):
    """Lines come from frames and bytecode, which differ among Pythons."""
    sys.modules["tests"] = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("tests", None))
    sys.modules["tests"].__path__ = [str(ROOT / "tests")]
    from tests.diagnose.programs import load

    warnings.simplefilter("ignore", UserWarning)
    unsound, sound = list(load("unsound").values()), list(load("sound").values())
    if not thorough:
        unsound, sound = {each.kind: each for each in unsound}.values(), sound[:2]
    for program in [*unsound, *sound]:
        with contextlib.suppress(program.raises or ()), nbdl.watch(quiet=True) as watch:
            program.run()
        found = [(each.kind, [site.lineno for site in each.sites]) for each in watch.findings]
        if program.kind is None:
            assert not found, (program.name, found)
        else:
            assert found and found[0][0] == program.kind and program.line in found[0][1], (
                program.name,
                found,
            )


def exporting(_):
    copy_notebooks(Path("notebooks"))
    python("-m", "nbdl", "export", "notebooks/tour.ipynb", "-o", "train.py", "--force")
    said = python("-m", "nbdl", "run", "train.py", PYTHONIOENCODING="utf-8")  # it draws digits in blocks
    assert float(re.search(r"Held-out accuracy: ([\d.]+)", said)[1]) >= 94, said


def saving(_):
    """A run that stops and goes on, over its own files, ends with the weights of an unbroken one."""

    def train(folder, epochs, resume):
        nbdl.manual_seed(0)
        model = nn.Linear(4, 2)
        optimizer = nbdl.optim.Adam(model.parameters())
        run = nbdl.Run(folder, {"model": model, "optimizer": optimizer}, resume=resume)
        for _ in run.epochs(epochs):
            optimizer.zero_grad()
            (loss := model(nbdl.randn(8, 4)).square().mean()).backward()
            optimizer.step()
            run.log(loss=loss)
        return model.state_dict()

    train("broken", 2, False)
    for name in "weights.pt", "weights.safetensors":
        nbdl.save({"größe": nbdl.ones(3, dtype=nbdl.bfloat16)}, name)
        earlier = nbdl.load(name)
        nbdl.save(train("broken", 4, True), name)
        nbdl.testing.assert_close(nbdl.load(name), train("whole", 4, False), rtol=0, atol=0)
        assert earlier["größe"].tolist() == [1, 1, 1]


def workers(thorough):
    data = TensorDataset(nbdl.arange(8))
    for method in multiprocessing.get_all_start_methods() if thorough else ["spawn"]:
        loader = DataLoader(data, 4, num_workers=1, multiprocessing_context=method)
        assert [batch.tolist() for (batch,) in loader] == [[0, 1, 2, 3], [4, 5, 6, 7]]


CHECKS = {
    each.__name__: each for each in (readme, compiling, mathematics, doctor, exporting, saving, workers)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--thorough", action="store_true")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(CHECKS)}")
    options = parser.parse_args()
    for name in options.names or CHECKS:
        nbdl.manual_seed(0)
        with warnings.catch_warnings():
            warnings.simplefilter("error", nbdl.FallbackWarning)
            for category in DeprecationWarning, EncodingWarning:
                warnings.filterwarnings("error", category=category, module="nbdl")
            CHECKS[name](options.thorough)
        print(name, "passed", flush=True)
