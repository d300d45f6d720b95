"""The alias, the errors, and what is left out."""

import copy
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nbdl.mx as mx
from nbdl.mx import gluon, nd

ROOT = Path(__file__).parents[2]
CASES = ROOT.parent / "shared" / "cases"


def test_the_alias_serves_every_way_of_importing(tmp_path):
    (tmp_path / "script.py").write_text(
        "import mxnet as mx, mxnet.ndarray.random, nbdl.mx\n"
        "from mxnet import np, npx, init\n"
        "from mxnet.gluon.data.vision import transforms\n"
        "from mxnet.gluon.model_zoo.vision import resnet18_v1\n"
        "from mxnet.contrib import text\n"
        "print(mx is nbdl.mx, mx.__version__, np.ones(2).sum())\n"
        "import mxnet.nothing\n"
    )
    command = [sys.executable, "-m", "nbdl", "run", "--as", "mxnet", tmp_path / "script.py"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.stdout == "True 1.9.1 2.0\n" and "nbdl leaves out mxnet.nothing" in run.stderr


def test_a_missing_name_is_mxnets_when_reached_through_nbdl():
    run = subprocess.run(
        [sys.executable, "-c", "import nbdl; nbdl.mx.nd.nothing"], capture_output=True, text=True
    )
    assert "nbdl leaves out mxnet.ndarray.nothing" in run.stderr


def test_the_shared_programs_give_mxnets_numbers():
    if not CASES.is_dir():
        pytest.skip("needs the shared cases")
    run = subprocess.run([sys.executable, CASES / "check_mxnet.py"], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


@pytest.mark.parametrize(
    "use",
    [
        lambda: nd.sparse.csr_matrix([1]),
        lambda: nd.ones(2).tostype("csr"),
        lambda: gluon.nn.Embedding(2, 2, sparse_grad=True),
        lambda: mx.sym.contrib.ROIAlign(),
        lambda: gluon.contrib.nn.Identity(),
        lambda: mx.kv.create("dist_sync"),
        lambda: gluon.Trainer([], "sgd", kvstore="dist_async"),
        lambda: mx.io.ImageRecordIter(),
        lambda: nd.ROIPooling,
        lambda: (mx.sym.var("a") + 1).simple_bind(mx.cpu(), a=(1,)).set_monitor_callback(print, True),
    ],
)
def test_what_is_left_out_says_so(use):
    with pytest.raises((mx.MXNetError, AttributeError), match=r"nbdl leaves out .*docs/mxnet.md"):
        use()


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda: nd.ones((2, 3)) + nd.ones(2), mx.MXNetError, r"\(2, 3\).*\(2,\)"),
        (lambda: nd.ones(2) + nd.ones(2, dtype="int32"), mx.MXNetError, "astype"),
        (lambda: nd.ones(2) + np.ones(2), TypeError, "mx.nd.array"),
        (lambda: nd.ones(6).reshape(4, -1), mx.MXNetError, "6 elements"),
        (lambda: nd.dot(nd.ones((2, 3)), nd.ones((2, 3))), mx.MXNetError, "sizes 3 and 2"),
        (lambda: nd.sum(nd.ones(2), axes=0), mx.MXNetError, "did you mean axis"),
        (lambda: nd.Activation(nd.ones(2), "rellu"), mx.MXNetError, "one of 'relu'"),
        (lambda: nd.concat([nd.ones(2)]), mx.MXNetError, r"\*arrays"),
        (lambda: nd.ones(2)[2], IndexError, "2"),
        (lambda: nd.ones(2, mx.gpu(99)), mx.MXNetError, "not available"),
        (lambda: gluon.nn.Dense(2)(nd.ones((1, 2))), RuntimeError, r"net.initialize\(\)"),
    ],
)
def test_a_mistake_is_explained_on_its_line(mistake, kind, words):
    with pytest.raises(kind, match=f"(?s){words}") as caught:
        mistake()
    assert "(lambda: " in str(caught.value)


def test_errors_name_the_block_or_the_symbol_and_the_line_that_made_it():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(3), gluon.nn.Dense(2, in_units=5))
    net.initialize()
    net.hybridize()
    with pytest.raises(mx.MXNetError, match=r"(?s)\(1, 3\).*net\[1\]: Dense\(5 -> 2.*net.add"):
        net(nd.ones((1, 4)))
    total = mx.sym.var("a") + mx.sym.var("b")
    with pytest.raises(mx.MXNetError, match=r"(?s)\(2,\), \(3,\).*total = .*broadcast_add"):
        total.infer_shape(a=(2,), b=(3,))


def test_a_repeated_call_may_mix_positions_and_keywords():
    x, index = nd.array([[1, 2], [3, 4]]), nd.array([1, 0])
    for _ in range(2):
        assert nd.pick(x, 0, index=index).asnumpy().tolist() == [3, 2]
        assert nd.sum(x, None).asscalar() == 10


def test_a_stale_gradient_stops_the_step_before_anything_changes():
    net = gluon.nn.Sequential()
    net.add(gluon.nn.Dense(2, in_units=2), gluon.nn.Dense(2, in_units=2))
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    with mx.autograd.record():
        out = net[0](nd.ones((1, 2)))
    out.backward()
    with pytest.raises(UserWarning, match="dense1_bias"):
        trainer.step(1)
    assert not net[0].bias.data().asnumpy().any()
    trainer.step(1, ignore_stale_grad=True)
    assert net[0].bias.data().asnumpy() == pytest.approx([-0.01, -0.01])


def test_an_optimizer_of_ones_own():
    @mx.optimizer.register
    class Halving(mx.optimizer.Optimizer):
        def update(self, index, weight, grad, state):
            weight[:] = weight / 2 - self._get_lr(index) * grad * self.rescale_grad

    param = gluon.Parameter("p", shape=1, init="ones")
    param.initialize()
    with mx.autograd.record():
        out = param.data() * 8
    out.backward()
    gluon.Trainer([param], "halving", {"learning_rate": 1}).step(4)
    assert param.data().asscalar() == -1.5


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copied_network_trains_by_itself(twin_of):
    net = gluon.nn.Dense(1)
    net.initialize()
    net.hybridize()
    net(nd.ones((1, 2)))
    twin = twin_of(net)
    with mx.autograd.record():
        out = twin(nd.ones((1, 2)))
    out.backward()
    assert (twin.bias.grad().asscalar(), net.bias.grad().asscalar()) == (1, 0)


def test_one_number_converts_as_it_did_with_numpy_1():
    values = nd.ones(3).sum().asnumpy()
    assert (float(values * 2), repr(values), type(values.sum())) == (
        6,
        "array([3.], dtype=float32)",
        np.float32,
    )


def test_a_symbol_is_drawn_and_listed(tmp_path, capsys):
    net = mx.sym.relu(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="<fc>"), name="act")
    plot = mx.viz.plot_network(net, shape={"data": (2, 4)})
    nodes = json.loads(plot.to_json())["graph"]["nodes"]
    assert [(each["name"], each["shape"]) for each in nodes] == [
        ("data", [2, 4]),
        ("FullyConnected", [2, 3]),
        ("relu", [2, 3]),
    ]
    assert "&lt;fc&gt;" in Path(plot.render("net", tmp_path)).read_text() and "digraph" in plot.source
    mx.viz.print_summary(net, {"data": (2, 4)})
    assert "Total params: 15" in capsys.readouterr().out


def test_image_datasets_and_random_transforms(tmp_path):
    from PIL import Image

    for label in ("cat", "dog"):
        (tmp_path / label).mkdir()
        Image.new("RGB", (9, 7), (200, 90, 30)).save(tmp_path / label / "a.png")
    t = gluon.data.vision.transforms
    changes = [t.RandomResizedCrop(4), t.RandomFlipLeftRight(), t.RandomColorJitter(0.1, 0.1, 0.1, 0.02)]
    dataset = gluon.data.vision.ImageFolderDataset(tmp_path)
    changed = dataset.transform_first(t.Compose([*changes, t.RandomLighting(0.01), t.ToTensor()]))
    ((images, labels),) = gluon.data.DataLoader(changed, 2)
    assert (images.shape, labels.asnumpy().tolist(), dataset.synsets) == (
        (2, 3, 4, 4),
        [0, 1],
        ["cat", "dog"],
    )
    assert images.mean((0, 2, 3)).asnumpy() * 255 == pytest.approx([200, 90, 30], abs=45)
