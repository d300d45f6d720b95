"""An error's first site is the line that is wrong, however the program is run and with no doctor."""

import contextlib
import gc
import inspect
import pathlib
import pickle
import runpy
import weakref

import numpy as np
import pytest

import nbdl
import nbdl.nn.functional as F
from nbdl import nn
from nbdl.core import causes
from nbdl.diagnose.findings import of_error
from nbdl.utils.data import DataLoader, Dataset, Subset, TensorDataset
from tests.diagnose.programs import load

SHARED = pathlib.Path(nbdl.__file__).parents[2] / "shared" / "cases" / "mistakes.py"
RAISING = [(one, mode) for one in load("unsound").values() if one.raises for mode in one.modes]


def raised_by(function, *args):
    with pytest.raises(Exception) as caught:
        function(*args)
    return caught.value


def places(failure):
    return {label: site.text.strip() for label, site in zip(failure.labels, failure.sites, strict=True)}


@pytest.mark.parametrize(("program", "mode"), RAISING, ids=[f"{one.name}-{mode}" for one, mode in RAISING])
def test_the_guilty_line_comes_first(program, mode):
    failure = raised_by(program.run, mode)
    finding = of_error(failure)
    assert type(failure) is program.raises
    assert (finding.sites[0].filename, finding.sites[0].lineno) == (program.filename, program.line)
    assert finding.fix and failure.sites[failure.labels.index("at")] in finding.sites
    assert finding.sites[0].text.strip() in str(failure)


@pytest.mark.skipif(not SHARED.exists(), reason="the shared cases are not beside this checkout")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_shared_mistake_that_raises_is_located():
    located = 0
    for name, function in runpy.run_path(str(SHARED))["MISTAKES"].items():
        try:
            function()
        except Exception as failure:
            lines, first = inspect.getsourcelines(function)
            marked = next(first + i for i, text in enumerate(lines) if "# <- here" in text)
            assert marked in [site.lineno for site in of_error(failure).sites], name
            located += 1
    assert located >= 6


@pytest.mark.parametrize("way", ["compiled", "static", "hybrid"])
def test_a_bad_label_after_native_steps_is_explained_as_it_is_eagerly(way):
    def run(way):
        model = nn.Linear(4, 3)
        optimizer = nbdl.optim.SGD(model.parameters(), lr=0.1)
        labels = nbdl.from_numpy(np.array([0, 1, 2] * 7 + [1, 2, 3]))

        def step(x, y):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), y.view(-1))
            loss.backward()
            optimizer.step()
            return loss

        fast = nbdl.compile(step, static=way == "static") if way in ("compiled", "static") else step
        with nbdl.hybrid() if way == "hybrid" else contextlib.nullcontext():
            for x, y in DataLoader(TensorDataset(nbdl.ones(24, 4), labels), 3):
                fast(x, y).item()

    eager, recorded = raised_by(run, "eager"), raised_by(run, way)
    assert "from_numpy" in eager.sites[0].text and "subtract 1" in eager.fix
    assert (recorded.sites, recorded.labels, recorded.fix) == (eager.sites, eager.labels, eager.fix)
    assert ".item()" not in str(recorded)


@pytest.mark.parametrize("wrap", [lambda f: f, nbdl.compile])
def test_labels_are_followed_to_a_write_and_to_a_file(wrap, tmp_path):
    loss = wrap(lambda y: F.nll_loss(nbdl.zeros(2, 3), y))
    nbdl.save({"y": nbdl.tensor([0, 9])}, tmp_path / "data.pt")
    y = nbdl.load(tmp_path / "data.pt")["y"]
    assert "nbdl.load" in places(raised_by(loss, y.clone()))["labels loaded at"]
    y[1] = 5
    assert raised_by(loss, y).sites[0].text.strip() == "y[1] = 5"


def test_the_layer_before_is_named_without_a_graph_too():
    model = nn.ModuleDict({"first": nn.Conv2d(1, 4, 3), "head": nn.Linear(10, 2)})
    with nbdl.no_grad():
        failure = raised_by(lambda: model["head"](model["first"](nbdl.ones(2, 1, 4, 4)).relu().flatten(1)))
    assert failure.evidence[0].startswith("in layer model.head: Linear")
    assert failure.evidence[1].startswith("its input comes from model.first: Conv2d")
    assert failure.evidence[2] == "Conv2d gave (2, 4, 2, 2), then it became (2, 16)"


def test_both_sides_of_a_residual_are_followed_to_their_layers():
    first = nn.Linear(4, 8)
    second = nn.Linear(8, 6)
    h = first(nbdl.ones(2, 4))
    found = places(failure := raised_by(lambda: h + second(h).relu()))
    assert failure.sites[0].text.strip() == "second = nn.Linear(8, 6)"
    assert failure.fix.endswith("make second with out_features=8")
    assert found["the tensor of shape (2, 8) comes from first, made at"] == "first = nn.Linear(4, 8)"
    assert found["the tensor of shape (2, 6) comes from second, made at"] == "second = nn.Linear(8, 6)"


def test_state_is_followed_out_of_a_model_and_out_of_a_function():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = nn.RNNCell(2, 2)

        def forward(self, chunk, h):
            for x in chunk:
                h = self.cell(x, h)
            return h.sum(), h

    def advance(chunk, h):
        new = model.cell(chunk[0], h)
        return new.sum(), new

    def train(through):
        optimizer, memory = nbdl.optim.SGD(model.parameters(), lr=0.1), None
        for chunk in nbdl.ones(3, 2, 1, 2):
            loss, memory = through(chunk, memory)
            loss.backward()
            optimizer.step()

    model = Net()
    for through in (model, advance):
        failure = raised_by(train, through)
        assert failure.sites[0].text.strip() == "loss, memory = through(chunk, memory)"
        assert "memory = memory.detach()" in failure.fix


def test_a_weight_replaced_under_no_grad_is_told_to_update_in_place():
    def train():
        w = nbdl.ones(3, requires_grad=True)
        for _ in range(2):
            (nbdl.ones(2, 3) @ w).sum().backward()
            with nbdl.no_grad():
                w = w - 0.1 * w.grad

    failure = raised_by(train)
    assert failure.sites[0].text.strip() == "w = w - 0.1 * w.grad" and "`w -= ...`" in failure.fix


def test_an_error_inside_a_custom_backward_names_its_line_and_the_forward():
    class Twice(nbdl.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, grad):
            return grad @ nbdl.ones(5, 5)

    y = Twice.apply(nbdl.ones(2, 3, requires_grad=True))
    failure = raised_by(y.sum().backward)
    assert failure.sites[0].text.strip() == "return grad @ nbdl.ones(5, 5)"
    assert places(failure)["whose forward ran at"].startswith("y = Twice.apply")


def test_an_error_can_be_pickled_and_keeps_no_tensor():
    w = nbdl.ones(2, requires_grad=True)
    y = w.exp()
    y += 1
    copy = pickle.loads(pickle.dumps(failure := raised_by(y.sum().backward)))
    assert (str(copy), copy.sites, copy.fix) == (str(failure), failure.sites, failure.fix)
    failure.__traceback__, gone = None, weakref.ref(w)
    del w, y
    gc.collect()
    assert gone() is None


def test_marks_keep_no_earlier_tensor_or_model_alive():
    model, x = nn.Linear(2, 2), nbdl.ones(2)
    y = (model(x).detach() + 1).long() + 1
    gone = weakref.ref(model), weakref.ref(x)
    del model, x
    assert [each() for each in gone] == [None, None] and y._data.origin is not None


def test_the_error_arrives_even_if_following_it_back_fails(monkeypatch):
    monkeypatch.setattr(causes.state, "strict", False)
    monkeypatch.setitem(causes._INQUIRIES, "size", None)
    with pytest.raises(RuntimeError, match="in_features=3"):
        nn.Linear(2, 2)(nbdl.ones(4, 3))


def test_a_program_without_source_still_gets_its_lines():
    code = "w = nbdl.ones(2, requires_grad=True)\ny = w.exp()\ny += 1\ny.sum().backward()"
    assert [site.lineno for site in raised_by(exec, code, {"nbdl": nbdl}).sites] == [3, 2, 4]


class Rows(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, i):
        return {"x": np.ones(3), "y": i + 1}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_batch_is_followed_into_the_users_dataset(workers):
    (batch,) = DataLoader(Subset(Rows(), [0, 1, 2]), 3, num_workers=workers)
    for failure in raised_by(F.nll_loss, batch["x"], batch["y"]), raised_by(nn.Linear(3, 1), batch["x"]):
        assert failure.sites[0].text.strip() == 'return {"x": np.ones(3), "y": i + 1}'


def test_state_is_followed_through_a_cell_that_is_run_again(tmp_path):
    (path := tmp_path / "cell.py").write_text("new = cell(x, h)\nh = new\nnew.sum().backward()\nstep()\n")
    cell = nn.RNNCell(2, 2)
    names = {"cell": cell, "x": nbdl.ones(2), "h": None, "step": nbdl.optim.SGD(cell.parameters(), 0.1).step}
    code = compile(path.read_text(), str(path), "exec")
    exec(code, names)
    assert raised_by(exec, code, names).sites[0].text == "h = new"


def step_in_place(p):
    p.data -= 0.1 * p.grad


def step_by_assignment(p):
    p.data = p.data - 0.1 * p.grad


@pytest.mark.parametrize("step", [step_in_place, step_by_assignment])
def test_a_step_through_data_ends_the_graph_downstream_of_it_alone(step):
    first, second = nbdl.ones(2, requires_grad=True), nbdl.ones(2, requires_grad=True)
    trunk = first.exp()
    loss = (trunk * second).sum()
    loss.backward()
    second.data.norm()
    loss.backward()
    step(second)
    trunk.sum().backward()
    assert first.grad.tolist() == pytest.approx([3 * np.e] * 2)
    assert "a second time" in str(raised_by(loss.backward))
