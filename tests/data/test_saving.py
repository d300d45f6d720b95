import argparse
import collections
import dataclasses
import datetime
import enum
import gzip
import inspect
import io
import json
import os
import pickle
import random
import signal
import subprocess
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import nbdl
from nbdl import nn, serialization
from nbdl.formats import encode

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()  # noqa: SIM905
Point = collections.namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED GREEN")


@dataclasses.dataclass(frozen=True)
class Config:
    width: int = 3


class Vocabulary:
    def __init__(self):
        self.words = ["a"]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)
        self.second.weight = self.first.weight
        self.activation, self.kind, self.config = nn.functional.relu, nn.Linear, Config()
        self.register_buffer("scale", nbdl.tensor(2.0), persistent=False)

    def forward(self, x):
        return self.second(self.activation(self.first(x))) * self.scale


def plain(value):
    """The value with every type spelled out, the same for both frameworks."""
    kind = "dtype" if isinstance(value, nbdl.dtype) else type(value).__name__
    if isinstance(value, nbdl.Tensor | torch.Tensor):
        return kind, plain(value.dtype), tuple(value.shape), value.requires_grad, value.tolist()
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.dtype.newbyteorder("="), value.shape, repr(value.tolist())
    if isinstance(value, dict):
        return kind, [(plain(key), plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return kind, [plain(item) for item in value]
    return kind, repr(value).replace("torch.", "nbdl.")


def state(fw):
    grid = fw.arange(24.0).reshape(4, 6)
    return {
        "dtypes": [fw.arange(6).reshape(2, 3).to(getattr(fw, name)) for name in DTYPES],
        "views": [grid, grid.T, grid[1:3, ::2], grid[2, 3], grid[:0], grid[0].expand(2, 6)],
        "parameter": fw.nn.Parameter(fw.ones(2)),
        "frozen": fw.nn.Parameter(fw.ones(1), requires_grad=False),
        "result": fw.ones(2, requires_grad=True) * 2,
        7: collections.OrderedDict(b=(1, (2.5, None)), a=[True, 2**80, "é\ud800", -0.0]),
        (1, "key"): [
            {1, 2},
            frozenset([3]),
            collections.Counter("aab"),
            collections.defaultdict(list, a=[1]),
        ],
        "numbers": [float("inf"), float("-inf"), float("nan"), 1j, b"\0\xff", b"", bytearray(b"a"), range(3)],
        "own": [fw.float64, fw.bfloat16, fw.Size([2, 3]), fw.device("cuda:1")],
        "arrays": [np.arange(6).reshape(2, 3).T, np.array(["ab", "c"]), np.ones(2, ">f4"), np.ones((0, 2))],
        "scalars": [np.float64(0.1), np.bool_(1), np.array(1.5), np.str_("a"), np.datetime64("2020-01-02")],
        "random": [random.Random(0).getstate(), np.random.RandomState(0).get_state()],
        "args": [argparse.Namespace(lr=0.1, out=Path("a/b")), types.SimpleNamespace(a=1), np.dtype("f2")],
        "history": [collections.deque([1, 2], 5), datetime.datetime(2020, 1, 2, 3), datetime.timedelta(1)],
    }


def saved(fw, value, **options):
    file = io.BytesIO()
    fw.save(value, file, **options)
    return file.getvalue()


def load(data, **options):
    return nbdl.load(io.BytesIO(data), **options)


WRITERS = {
    "nbdl": lambda make: saved(nbdl, make(nbdl)),
    "zip": lambda make: saved(torch, make(torch)),
    "zip, protocol 5": lambda make: saved(torch, make(torch), pickle_protocol=5),
    "legacy": lambda make: saved(torch, make(torch), _use_new_zipfile_serialization=False),
}
each_writer = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


@each_writer
def test_nested_state_comes_back(write, tmp_path):
    (tmp_path / "state").write_bytes(data := write(state))
    for loaded in load(data), nbdl.load(tmp_path / "state"), load(gzip.decompress(gzip.compress(data))):
        assert plain(loaded) == plain(state(nbdl))
        assert loaded["history"][0].maxlen == 5 and loaded[1, "key"][3]["new"] == []
        grid, transposed, part, *_ = loaded["views"]
        grid += 100
        assert (transposed[0, 1].item(), part[0, 1].item()) == (106, 108)
        loaded["arrays"][0] += 1


@each_writer
def test_shared_and_circular_containers_stay_so(write):
    def make(fw):
        ring = [fw.ones(1)]
        ring += [ring, ring[0]]
        return ring

    ring = load(write(make))
    assert ring[1] is ring and ring[2] is ring[0]


@each_writer
def test_records_need_consent(write):
    data = write(lambda fw: [Config(4), Point(1, 2), Colour.GREEN])
    with pytest.raises(pickle.UnpicklingError, match=r"add_safe_globals\(\[Config\]\).*weights_only=False"):
        load(data)
    assert load(data, weights_only=False) == [Config(4), Point(1, 2), Colour.GREEN]
    data = write(lambda fw: Vocabulary())
    with serialization.safe_globals([Vocabulary]):
        assert load(data).words == ["a"] and serialization.get_safe_globals() == [Vocabulary]
    with pytest.raises(pickle.UnpicklingError, match="Vocabulary"):
        load(data, weights_only=False)


@each_writer
def test_a_cut_or_garbled_file_gets_a_clear_error(write):
    data = write(lambda fw: {"w": fw.ones(3, 2).T, "n": np.ones(2), "more": [(1, 2), {3}, fw.ones(2).long()]})
    for length in range(1, len(data), 13):
        with pytest.raises(RuntimeError, match="truncated"):
            load(data[:length])
    draws = random.Random(0)
    for _ in range(200):
        garbled = bytearray(data)
        garbled[draws.randrange(len(data))] = draws.choice([*b'019"[(', draws.randrange(256)])
        try:
            load(garbled)
        except (RuntimeError, pickle.UnpicklingError) as failure:
            assert str(failure).startswith("load: cannot read")


def test_a_whole_model_needs_its_class_and_keeps_its_ties():
    net, x = Net().eval(), nbdl.randn(2, 3)
    data = saved(nbdl, net)
    with pytest.raises(pickle.UnpicklingError, match="Net"):
        load(data)
    serialization.add_safe_globals([Net, Config])
    allowed = load(data)
    serialization.clear_safe_globals()
    for twin in allowed, load(data, weights_only=False):
        assert twin(x).tolist() == net(x).tolist() and not twin.training
        assert twin.second.weight is twin.first.weight is not net.first.weight
        assert list(twin.state_dict()) == list(net.state_dict()) and twin.kind is nn.Linear
    layers = nn.Sequential(nn.Linear(3, 2), nn.GELU())
    assert load(saved(nbdl, layers))(x).tolist() == layers(x).tolist()


@pytest.mark.parametrize("whole", [False, True])
def test_training_resumes_on_the_same_path(tmp_path, whole):
    def build():
        model = nn.Sequential(nn.Linear(2, 4), nn.Dropout(), nn.Linear(4, 1))
        optimizer = nbdl.optim.AdamW(model.parameters(), 0.1)
        return model, optimizer, nbdl.optim.lr_scheduler.StepLR(optimizer, 2)

    def train(model, optimizer, scheduler):
        for _ in range(3):
            optimizer.zero_grad()
            model(nbdl.randn(5, 2)).square().mean().backward()
            optimizer.step()
            scheduler.step()
        return plain(model.state_dict())

    train(*(parts := build()))
    nbdl.save([parts if whole else [p.state_dict() for p in parts], nbdl.get_rng_state()], tmp_path / "run")
    expected, fresh = train(*parts), build()
    stored, stream = nbdl.load(tmp_path / "run")
    for part, each in () if whole else zip(fresh, stored, strict=True):
        part.load_state_dict(each)
    nbdl.set_rng_state(stream)
    assert train(*(stored if whole else fresh)) == expected


def test_generators_carry_on():
    def draw(ours, python, old, new):
        return nbdl.rand(1, generator=ours).item(), python.random(), old.randn(), new.random()

    streams = nbdl.Generator(), random.Random(1), np.random.RandomState(1), np.random.default_rng(1)
    draw(*streams)
    assert draw(*load(saved(nbdl, streams))) == draw(*streams)


def test_safetensors_go_both_ways(tmp_path):
    weights = nn.Linear(2, 3).state_dict()
    nbdl.save(weights, tmp_path / "ours")
    torch.nn.Linear(2, 3).load_state_dict(theirs := safetensors.torch.load_file(tmp_path / "ours"))
    assert theirs["weight"].tolist() == weights["weight"].tolist()
    tensors = dict(zip(DTYPES, state(torch)["dtypes"], strict=True))
    safetensors.torch.save_file(tensors, tmp_path / "theirs")
    for loaded in nbdl.load(tmp_path / "theirs"), load((tmp_path / "theirs").read_bytes()):
        assert plain({name: loaded[name] for name in DTYPES}) == plain(tensors)


def test_a_slice_is_stored_alone_and_a_tie_once():
    large = nbdl.zeros(100, 100)
    assert len(saved(nbdl, large[3])) < 1000
    assert len(saved(nbdl, [large, large.detach(), large.T])) < 41_000


def test_a_large_tree_moves_out_of_the_header(monkeypatch):
    monkeypatch.setattr(encode, "MOST_HEADER_BYTES", 400)
    data = saved(nbdl, list(range(1000)))
    assert int.from_bytes(data[:8], "little") < 400 and load(data) == list(range(1000))


def repacked(data, change=lambda name, content: content):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return file.getvalue()


def with_pickle(content):
    return repacked(saved(torch, torch.ones(1)), lambda name, old: content if "data.pkl" in name else old)


def with_tree(tree, version="1"):
    metadata = {"nbdl.version": version, "nbdl.tree": json.dumps(tree)}
    return safetensors.numpy.save({"w": np.ones(2, "f4")}, metadata)


def test_files_from_other_machines_and_archivers():
    def as_from_a_big_endian_gpu(name, content):
        if name.endswith("data/0"):
            return np.frombuffer(content, "f4").byteswap().tobytes()
        return b"big" if "byteorder" in name else content.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:0")

    data, seen = repacked(saved(torch, torch.arange(3.0)), as_from_a_big_endian_gpu), []
    for place in None, "cpu", nbdl.device("cpu"), {"cuda:0": "cpu"}, lambda _, where: seen.append(where):
        assert load(data, map_location=place).tolist() == [0, 1, 2]
    assert seen == ["cuda:0"]
    for place in "cuda", {"cuda:0": "cuda:1"}:
        with pytest.raises(RuntimeError, match="not available"):
            load(data, map_location=place)


@pytest.mark.parametrize("weights_only", [True, False])
def test_code_in_a_file_never_runs(tmp_path, weights_only):
    class Carrier:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    shadow = {"type": "dict", "entries": [["hybridize", {"type": "name", "name": "nbdl.core.zeros"}]]}
    files = [write(lambda fw: Carrier()) for name, write in WRITERS.items() if name != "nbdl"]
    files += [with_tree({"type": "name", "name": name}) for name in ("os.mkdir", "this.s", "nbdl.cli.main")]
    files += [with_tree({"type": "object", "name": "nbdl.core.zeros"})]
    files += [with_tree({"type": "object", "name": "nbdl.nn.Linear", "state": shadow})]
    files += [with_pickle(b"\x80\x02cargparse\nNamespace\nN}X\x01\0\0\0aK\x01s\x86b.")]
    for data in files:
        with pytest.raises(pickle.UnpicklingError, match="nothing in the file was run"):
            load(data, weights_only=weights_only)
    assert not list(tmp_path.iterdir()) and "this" not in sys.modules and not hasattr(argparse.Namespace, "a")


def with_count(count):
    grow = b"cpuq\x06\x8a\x08" + count.to_bytes(8, "little")
    return repacked(saved(torch, torch.ones(1)), lambda _, content: content.replace(b"cpuq\x04K\x01", grow))


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda: b"\n<!DOCTYPE html><html>", "web page"),
        (lambda: pickle.dumps({"a": "long enough"}), "pickle that torch.save did not write"),
        (lambda: gzip.compress(saved(nbdl, 1)), "gzip"),
        (lambda: b"epoch,loss\n1,0.5\n2,0.4", "expected a file from nbdl.save"),
        (lambda: (np.savez(file := io.BytesIO(), a=1), file.getvalue())[1], r"zip archive \(a.npy\)"),
        (lambda: saved(torch, torch.nn.Linear(1, 1)), r"whole PyTorch module(.|\n)*state_dict"),
        (lambda: saved(torch, torch.ones(1, dtype=torch.complex64)), "complex64"),
        (lambda: saved(torch, torch.ones(1, dtype=torch.uint32)), "uint32"),
        (lambda: saved(torch, torch.ones(1).to_sparse()), "sparse"),
        (lambda: saved(torch, np.array([None])), "dtype object"),
        (lambda: with_tree(1, "2"), "newer nbdl"),
        (lambda: with_tree({"type": "tensor", "data": "w", "view": [[3], [1], 0]}), "needs 12 bytes"),
        (
            lambda: with_tree({"type": "array", "data": "w", "dtype": "f8", "shape": [2**40]}),
            "8 bytes cannot",
        ),
        (lambda: with_count(2**50), f"needs {2**52} bytes"),
        (lambda: with_pickle(b"\x80\x04\x8e" + (2**50).to_bytes(8, "little")), "truncated"),
        (lambda: with_pickle(b"\x80\x02})" + b"\x85" * 20_000 + b"Ns."), "key of more than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_or_false_file_is_named(make, complaint):
    with pytest.raises((RuntimeError, pickle.UnpicklingError), match=complaint):
        load(make())


def test_bad_arguments(tmp_path):
    with pytest.raises(EOFError, match="empty"):
        load(b"")
    with pytest.raises(FileNotFoundError):
        nbdl.load(tmp_path / "none")
    with pytest.raises(RuntimeError, match="parent directory"):
        nbdl.save(1, tmp_path / "none/file")
    with pytest.raises(AttributeError, match=r"save\(obj, path\)"):
        nbdl.save("path", {})
    with pytest.raises(NotImplementedError, match="pickle_module"):
        nbdl.save(1, io.BytesIO(), json)
    with pytest.warns(nbdl.FallbackWarning, match="mmap"):
        load(saved(nbdl, 1), mmap=True)


def test_a_save_keeps_the_mode_and_the_link_and_a_failed_one_the_file(tmp_path):
    path, link = tmp_path / "model", tmp_path / "latest"
    nbdl.save(1, path)
    (tmp_path / "usual").touch()
    assert path.stat().st_mode == (tmp_path / "usual").stat().st_mode
    path.chmod(0o640)
    link.symlink_to("model")
    nbdl.save(2, link)
    for value in lambda: 0, sys.stdout, np.array([{}]), [].append:
        with pytest.raises(TypeError, match=r"cannot store .* at \['a'\]\[0\]"):
            nbdl.save({"a": [value]}, link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640 and nbdl.load(path) == 2
    assert sorted(os.listdir(tmp_path)) == ["latest", "model", "usual"]


def test_a_killed_save_leaves_the_old_file(tmp_path):
    nbdl.save("old", tmp_path / "model")
    # The size limit has the system kill the process in the middle of its write.
    code = """if True:
        import resource, signal, sys, nbdl.serialization
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        nbdl.save(nbdl.ones(100_000), sys.argv[1])"""
    assert subprocess.call([sys.executable, "-c", code, tmp_path / "model"]) == -signal.SIGXFSZ
    assert nbdl.load(tmp_path / "model") == "old"


@pytest.mark.parametrize("name", serialization.__all__)
def test_signatures_match_torch(name):
    def arguments(fw):
        parameters = inspect.signature(getattr(fw.serialization, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in parameters]

    assert arguments(nbdl) == arguments(torch)
