"""`nbdl export --distributed`: several ranks print what the notebook prints."""

import re
import subprocess
import sys

import pytest

from nbdl.export.cells import ExportError
from tests.export.notebooks import MODEL, SETUP, TRAIN, export, run_cells

DATA = """
from tqdm.auto import tqdm
from nbdl.utils.data import DataLoader, TensorDataset

x, labels = torch.randn(40, 4), torch.randint(3, (40,))
loader = DataLoader(TensorDataset(x, labels), batch_size=16, shuffle=True)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
"""
LOOPS = """
def train(net, batches):
    total, correct, parallel = 0, 0, 1
    progress = tqdm(batches, total=len(batches))
    for i, (inputs, targets) in enumerate(progress):
        scores = net.forward(inputs)
        loss = criterion(scores, targets)
        total += loss.item() * len(inputs) * parallel
        correct += (scores.argmax(1) == targets).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return total / len(batches.dataset), int(correct)

@torch.compile
def step(inputs, targets):
    optimizer.zero_grad()
    loss = criterion(model(inputs), targets)
    loss.backward()
    optimizer.step()
    return loss

for epoch in range(2):
    print(*train(model, loader), *[step(*batch).item() for batch in loader])
    with open("log.txt", "a") as log:
        log.write("once\\n")
"""
SAVE = """
torch.save(model.state_dict(), "model.pt")
model.load_state_dict(torch.load("model.pt"))
print(sum(criterion(model(inputs), targets).item() for inputs, targets in loader), model[0].bias[0].item())
"""


def numbers(printed):
    return [float(word) for word in printed.split()]


@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_print_the_notebooks_numbers_once(ranks, tmp_path, monkeypatch):
    pytest.importorskip("mpi4py")
    monkeypatch.chdir(tmp_path)
    expected = numbers(run_cells(SETUP, DATA, LOOPS, SAVE))
    (tmp_path / "log.txt").unlink()
    (tmp_path / "train.py").write_text(export(SETUP, DATA, LOOPS, SAVE, distributed=True).text)
    command = [sys.executable, "-m", "nbdl", "run", "-n", str(ranks), "train.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert numbers(done.stdout) == pytest.approx(expected, abs=1e-5)
    assert (tmp_path / "log.txt").read_text() == "once\n" * 2


LOOP = "for a, b in loader:\n    {}.sum().backward()\n    optimizer.step()"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([MODEL, TRAIN], "cell 4, line 4: cannot be distributed: this is not in a loop over a DataLoader"),
        ([LOOP.format("(a @ model[0].weight.T)")], "cell 3, line 1: .*does not call as a module"),
        (
            [
                "w = nn.Parameter(torch.ones(3))\noptimizer = torch.optim.SGD([w, *model.parameters()])",
                LOOP.format("(model(a) * w)"),
            ],
            "cell 4, line 1: .*does not call as a module",
        ),
        (["import engine\nengine.train(model, loader, optimizer)"], "cell 3, line 2: .*does not show"),
        (
            ["n = 8\nloader = DataLoader(x, n)", LOOP.format("model(a.view(n, 4))")],
            "cell 4, line 2: .*uses n,",
        ),
        (["print(model(x))"], "no training"),
    ],
)
def test_another_shape_is_explained(cells, expected):
    with pytest.raises(ExportError, match=re.compile(expected)):
        export(SETUP, DATA, *cells, distributed=True)
