"""Each reader with its sound inputs, a way to damage their structure, and the errors that it may raise."""

import argparse
import asyncio
import collections
import dataclasses
import datetime
import enum
import functools
import gzip
import io
import json
import pickle
import pickletools
import random
import struct
import tarfile
import types
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

import nbdl
import nbdl.mx as mx
from nbdl import nn
from nbdl.base.sites import Cell
from nbdl.diagnose import findings
from nbdl.export.cells import ExportError, read_notebook
from nbdl.export.pipeline import export_notebook
from nbdl.formats.encode import encode
from nbdl.notebook.channel import Channel
from nbdl.notebook.exporting import Exporter
from nbdl.notebook.widget import Inspector
from nbdl.vision import datasets
from nbdl.vision.datasets._idx import read_idx
from tests.export import notebooks
from tests.fuzz import mutations
from tests.fuzz.caps import Fault
from tests.fuzz.mutations import ODD, in_bytes, in_json, in_pickle, in_tree

STORED = Path(__file__).parents[1] / "stored"


@dataclasses.dataclass
class Reader:
    samples: Callable
    restructure: Callable
    read: Callable
    errors: tuple
    name: str = "fuzzed"
    """Of the file that `read` is given. The error has to have it."""
    summed: bool = False
    """Whether it notices any changed byte that matters, so that what loads has the sample's value."""


def tripwire(*_):
    raise Fault("a function that the file names was called")


def stored(*names):
    return lambda: [(STORED / name).read_bytes() for name in names]


# ---- nbdl.load

Point = collections.namedtuple("Point", "x y")
Colour = enum.Enum("Colour", {"RED": 1, "PAIR": (1, 2)})
TRIPWIRE = f"{__name__}.tripwire"


def load(path):
    with nbdl.serialization.safe_globals([tripwire, Point, Colour]):
        return nbdl.load(path)


def saved(value):
    nbdl.save(value, file := io.BytesIO())
    data = file.getvalue()
    # The library writes its metadata in another order each time, and a seed has to repeat its damage.
    header, rest = parts(data)
    return joined(json.dumps(header, sort_keys=True, separators=(",", ":")).encode(), rest)


def parts(data):
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), data[end:]


def joined(header, rest):
    return len(header).to_bytes(8, "little") + header + rest


def checkpoints():
    grid, noted, twice = nbdl.arange(6.0).reshape(2, 3), nbdl.ones(2).bool(), [1]
    noted.note = "a"
    model = nn.Sequential(nn.Linear(1, 1))
    values = [
        [grid, grid.T, grid[0].expand(2, 3), noted, twice, twice, np.array(["ab"]), np.float32(1)],
        [{(1, "a"): {2}}, frozenset([3]), collections.deque([1], 2), collections.defaultdict(list, a=[1])],
        [Point(1, 2), *Colour, argparse.Namespace(a=1), range(3), slice(2), b"a", 1j, float("inf")],
        [Path("a"), datetime.date(2020, 1, 2), nbdl.int8, nbdl.device("cpu"), grid.shape, np.dtype("f2")],
        [nbdl.Generator(), np.random.default_rng(0), np.random.RandomState(0), random.Random(0)],
        np.array([["a", None]], object),
        [model, nbdl.optim.Adam(model.parameters())],
    ]
    return [saved(each) for each in values]


def _nodes():
    function, bomb = {"type": "name", "name": TRIPWIRE}, {"type": "tuple", "id": 9000, "items": []}
    for number in range(9000, 9060):
        bomb = {"type": "tuple", "id": number + 1, "items": [bomb, {"type": "same", "as": number}]}
    ducks = {"type": "dict", "entries": [[name, function] for name in mutations.DUCKS]}
    return [
        function,
        bomb,
        {"type": "list", "items": [bomb]},
        {"type": "list", "id": 8000, "items": [{"type": "same", "as": 8000}]},
        {"type": "range", "items": [0, 2**62, 1]},
        {"type": "object", "name": "argparse.Namespace", "state": ducks},
        {"type": "object", "name": "collections.defaultdict", "factory": function},
        *({"type": "same", "as": number} for number in range(3)),
    ]


def with_tree(data, change):
    """With no checksum, as the first release wrote them, so that the reader goes on to the tree."""
    header, rest = parts(data)
    metadata = header["__metadata__"]
    metadata.pop("nbdl.checksum", None)
    metadata["nbdl.tree"] = change(metadata["nbdl.tree"])
    return joined(json.dumps(header).encode(), rest)


def in_checkpoint(data, draws):
    if draws.random() < 0.2:
        header, rest = parts(with_tree(data, str))
        return joined(in_json(json.dumps(header), draws), rest)
    names = [name for name in parts(data)[0] if name != "__metadata__"]
    endless = [{"type": "tensor", "data": name, "view": [[2**40, 2], [0, 0], 0]} for name in names[:1]]
    odd = [*ODD, *(_nodes() + endless) * 5]
    return with_tree(data, lambda tree: in_json(tree, draws, odd).decode())


PUSHES = [*mutations.PUSHES, *[mutations.look_alike(TRIPWIRE)] * 10]


def zipped(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in members:
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return file.getvalue()


def archive(opcodes, *more, compression=zipfile.ZIP_STORED):
    return zipped(
        [("a/data.pkl", b"\x80\x02" + opcodes + b"."), ("a/data/0", bytes([2, 0])), *more], compression
    )


def in_zip(data, draws):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = [(name, archive.read(name)) for name in archive.namelist()]
    at = draws.randrange(len(members)) if draws.random() < 0.2 else 0
    name, content = members[at]
    if at or draws.random() < 0.3:
        changed = [[], [members[at]] * 2, [(name, bytes(2**20))], *[[(name, in_bytes(content, draws))]] * 5]
        members[at : at + 1] = draws.choice(changed)
    else:
        members[at] = name, in_pickle(content, draws, PUSHES)
    return zipped(members, draws.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))


def in_legacy(data, draws):
    file = io.BytesIO(data)
    for _ in range(draws.choice([2, 3, 3, 3, 3, 3, 4])):
        collections.deque(pickletools.genops(file), 0)
    return data[: file.tell()] + in_pickle(file.read(), draws, PUSHES)


def spelled(value):
    """All of a loaded value, to compare."""
    arrays, metadata = encode(value)
    return metadata, {name: (each.dtype, each.shape, each.tobytes()) for name, each in arrays.items()}


# ---- runs


def resume(path, epochs=2, stop=None):
    nbdl.manual_seed(0)
    model, rng, history = nn.Linear(2, 1), np.random.default_rng(0), []
    optimizer = nbdl.optim.SGD(model.parameters(), 0.1)
    state = {"model": model, "optimizer": optimizer, "rng": rng, "history": history}
    run = nbdl.Run(path.parent, state, save_steps=None if stop is None else 1, progress=False)
    for _ in run.epochs(epochs):
        for _ in run.steps(3):
            if run.step == stop:
                return
            run.log(loss=rng.random())
        history.append(run.mean("loss"))


@functools.cache
def _stopped_run(folder):
    resume(folder / "sample/checkpoint.safetensors", stop=4)
    return (folder / "sample/checkpoint.safetensors").read_bytes(), (
        folder / "sample/metrics.jsonl"
    ).read_bytes()


def stopped_run():
    return _stopped_run(Path.cwd())


def in_run(data, draws):
    def listed(value):
        if isinstance(value, dict):
            return {key: listed(each) for key, each in value.items()}
        return list(map(listed, value)) if type(value) in (list, tuple) else value

    odd = [each for each in ODD if type(each) is not mutations.Raw]
    odd += [nbdl.ones(2), np.ones(2), float("nan")]
    if draws.random() < 0.5:
        return with_tree(data, lambda tree: in_json(tree, draws).decode())
    return saved(in_tree(listed(nbdl.load(io.BytesIO(data))), draws, odd))


def resume_with_metrics(path):
    (path.parent / "checkpoint.safetensors").write_bytes(stopped_run()[0])
    before = path.read_bytes()[: len(stopped_run()[1])]
    resume(path)
    kept = before[: before.rfind(b"\n") + 1]
    assert path.read_bytes().startswith(kept)
    assert [json.loads(line)["step"] for line in path.read_bytes()[len(kept) :].splitlines()] == [4, 5]


def in_lines(data, draws):
    return b"\n".join(in_json(line, draws) if draws.random() < 0.3 else line for line in data.splitlines())


# ---- MXNet


def in_numbers(data, draws):
    """Its headers are whole numbers of 4 or 8 bytes."""
    at, size = draws.randrange(0, min(len(data), draws.choice([64, 10**6])), 4), draws.choice([4, 8])
    number = draws.choice([*mutations.NUMBERS, 0xF993FAC8, 0xF993FACA, 0xF993FACB]) % 256**size
    return data[:at] + number.to_bytes(size, "little") + data[at + size :]


def load_states(path):
    net = mx.gluon.nn.Dense(2, in_units=3)
    net.initialize()
    trainer = mx.gluon.Trainer(net.collect_params(), "adam")
    trainer.load_states(path)
    with mx.autograd.record():
        out = net(mx.nd.ones((1, 3)))
    out.backward()
    trainer.step(1)


def in_states(data, draws):
    arrays = mx.nd.load_frombuffer(data)
    name, number = draws.choice(list(arrays)), draws.choice([*mutations.NUMBERS, 0.5, np.nan, np.inf])
    shape = draws.choice([arrays[name].shape] * 4 + [(2,), (1, 1), (0,)])
    arrays[name] = mx.nd.array(np.full(shape, float(number)), dtype=draws.choice(["float64", "float32"]))
    mx.nd.save("changed", list(arrays.values()) if draws.random() < 0.05 else arrays)
    return Path("changed").read_bytes()


def load_symbol(path):
    symbol = mx.sym.load(path)
    assert mx.sym.load_json(text := symbol.tojson()).tojson() == text
    for shape in (2, 3, 8, 8), (2, 5):
        try:
            symbol.infer_shape_partial(**dict.fromkeys(symbol.list_arguments()[:1], shape))
            symbol.infer_type()
        except mx.MXNetError:  # It names the layer, as for a symbol from no file.
            pass


def in_symbol(data, draws):
    if draws.random() < 0.5:
        return in_json(data, draws)
    document = json.loads(data)
    node = draws.choice([each for each in document["nodes"] if each["op"] != "null"])
    node["op"] = draws.choice([node["op"], draws.choice(sorted(mx._ops.OPERATORS))])
    op, attrs = mx._ops.OPERATORS[node["op"]], node.get("attrs", {})
    keys = [*op.required, *draws.sample(list(op.readers), min(len(op.readers), 2))]
    texts = [*mutations.TEXTS[7:-1], "1", "2", "(2, 2)", "(1,)"]
    node["attrs"] = {key: text for key, text in attrs.items() if key in op.readers}
    node["attrs"] |= {key: draws.choice(texts) for key in keys if key not in attrs or draws.random() < 0.5}
    node["inputs"] = (node["inputs"] * 4)[: draws.choice([len(node["inputs"]), len(op.inputs)])]
    return json.dumps(document).encode()


# ---- graphs and data sets


def show_graph(path):
    graph = nbdl.Graph.from_json(path.read_bytes())
    tags = {each.tag.rpartition("}")[2] for each in ElementTree.fromstring(graph.to_svg()).iter()}
    assert tags <= {"svg", "rect", "text", "tspan", "path", "polygon"}
    assert ElementTree.canonicalize(graph.to_svg()) and graph.to_dot().encode()
    html = graph._repr_mimebundle_()["text/html"]
    assert html.encode().count(b"<") == 1 and html.count('"') == 4
    assert nbdl.Graph.from_json(graph.to_json()).to_json() == graph.to_json()


def graphs():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(2, 2), nn.ReLU()) for _ in range(4)))
    x = nbdl.ones(1, 2)
    return [*stored("graph-1.json")(), nbdl.graph((model(x) + x).sum()).to_json().encode()]


IDX = struct.pack(">4I", 0x803, 3, 2, 2) + bytes(range(12))


def in_idx(data, draws):
    sizes = [draws.choice([size, size, *mutations.NUMBERS]) % 2**32 for size in (3, 2, 2)]
    plain = struct.pack(">4I", 0x803, sizes[0], *draws.choice([(2, 2), sizes[1:]])) + IDX[16:]
    return gzip.compress(plain + bytes(draws.choice([0, 0, 1, 2**20])), mtime=0) if data != IDX else plain


BATCH = pickle.dumps({b"data": np.zeros((1, 3072), np.uint8), b"fine_labels": [1]}, 3)
META = pickle.dumps({"fine_label_names": ["cat", "dog"]}, 2)


def cifar_archive(batch=BATCH, meta=META):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in {"train": BATCH, "test": batch, "meta": meta}.items():
            member = tarfile.TarInfo(f"cifar-100-python/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(file.getvalue(), mtime=0)


def in_cifar(data, draws):
    if draws.random() < 0.25:
        plain = gzip.decompress(data)
        return in_bytes(plain[:512], draws) + plain[512:]
    part, content = draws.choice([("batch", BATCH), ("batch", BATCH), ("meta", META)])
    return cifar_archive(**{part: in_pickle(content, draws)})


def load_cifar(path):
    for old in path.parent.glob("cifar-100-python/*"):
        old.unlink()
    data = datasets.CIFAR100(path.parent, train=False)
    assert all(type(each) is int and 0 <= each < len(data.classes) for each in data.targets)
    return data.data.tobytes(), data.targets, data.classes


def in_cells(data, draws):
    cells = [line.split(b",") for line in data.splitlines()]
    row = draws.choice(cells)
    row[draws.randrange(len(row))] = draws.choice(mutations.TEXTS).encode(errors="surrogatepass")
    return b"\n".join(b",".join(row) for row in cells)


# ---- notebooks and messages

SOURCES = ["\0", "x = '\ud800'", "x = " + "(" * 300 + ")" * 300, "x = 1" + " + x" * 3000, "x = " + "-" * 9000]
SOURCES += [
    "print(loss" + ".a" * 400 + ")",
    "%%time",
    "%",
    "!",
    "x?",
    "\\",
    "\f x = 1",
    "%time {\0}",
    "return",
]
SOURCES += ["if x:\n  pass\n" + "elif x:\n  loss.backward()\n" * 400, "print(" + "9" * 5000 + ")", "'''"]
WIDGETS = """
import ipywidgets
rate = ipywidgets.FloatSlider(0.1, description="rate")
kind = ipywidgets.Dropdown(options=["a", "b"])
count = ipywidgets.IntSlider(2)
print(rate.value, kind.value, count.value, loss)
"""


def a_notebook():
    failed = {"outputs": [{"output_type": "error", "ename": "ValueError"}], "execution_count": 3}
    cells = [notebooks.SETUP, "%time 1\n!echo a", notebooks.MODEL, notebooks.TRAIN, ("x.y", failed)]
    document = notebooks.document(*cells, notebooks.tagged("nbdl-keep", WIDGETS))
    states = [{"_model_name": "FloatSliderModel", "description": "rate", "value": 0.5}]
    states += [{"_model_name": "DropdownModel", "index": 1}, {"_model_name": "IntSliderModel", "value": 3}]
    models = {str(number): {"state": state} for number, state in enumerate(states)}
    document["metadata"] = {"widgets": {"application/vnd.jupyter.widget-state+json": {"state": models}}}
    return document


def in_notebook(data, draws):
    if draws.random() < 0.5:
        return in_json(data, draws)
    document = json.loads(data)
    cell = draws.choice(document["cells"])
    damaged = in_bytes(cell["source"].encode(), draws).decode("latin1")
    cell["source"] = draws.choice([damaged, f"{cell['source']}\n{draws.choice(SOURCES)}"])
    return json.dumps(document).encode()


def export(path):
    notebook = read_notebook(path)
    try:
        export_notebook(notebook, "train.py").text.encode()
    except ExportError as failure:  # It names the cell.
        raise ExportError(f"{path}: {failure}") from None


class Kernel:
    """The kernel's three ways in, after a step of training."""

    def __init__(self):
        self.do_debug_request, self._sent = lambda request: None, []
        shell = types.SimpleNamespace(kernel=self, user_ns={}, history_manager=None)
        shell.displayhook = types.SimpleNamespace(exec_result=None)
        self._channel, self._widget = Channel(shell), Inspector(None, None)
        findings.listeners.remove(self._channel.problems.add)
        self._channel.requests.register("export", Exporter(shell).preview)
        self._channel.feed.cell_started(Cell("a", 1))
        self._widget.send = self._sent.append
        for _ in range(2):
            nn.Linear(2, 1)(nbdl.ones(2)).sum().backward()
        for feed in self._channel.feed, self._widget._feed:
            feed.cell_ended()
            feed.stop()
        (run,) = self._channel.feed.request("everything", {})["updates"]
        self.known = {"run": run["id"], "revision": run["revision"]}

    def receive(self, content):
        """The reason that it was refused for, if it was."""
        self._sent.clear()
        self._channel._received({"content": {"data": content}})
        self._widget._received(self._widget, content, [])
        reply = asyncio.run(self.do_debug_request({"command": "nbdl", "seq": 1, "arguments": content}))
        json.dumps([reply, [each.get("answer") for each in self._sent]], allow_nan=False)
        return reply.get("message")


kernel = functools.cache(Kernel)


def messages():
    known = kernel().known
    asked = {"details": {**known, "node": 1}, "sample": {**known, "step": 1}, "kernels": known}
    asked |= {"everything": {}, "resend": {}, "dismiss": {"id": 1}}
    asked["export"] = {"path": "train.py", "notebook": {"cells": []}, "live": False, "distributed": False}
    found = [{"id": "a", "name": name, "args": args} for name, args in asked.items()]
    return [json.dumps(each).encode() for each in (*found, {"request": "everything"})]


def receive(path):
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError):  # The kernel's own session drops it.
        return
    reason = kernel().receive(content)
    assert reason is None or (reason.startswith(("ValueError: ", "LookupError: ")) and len(reason) < 200), (
        reason
    )


_LOAD = (RuntimeError, pickle.UnpicklingError, EOFError)
_MX = (mx.MXNetError,)
READERS = {
    "checkpoint": Reader(checkpoints, in_checkpoint, load, _LOAD, summed=True),
    "torch-zip": Reader(stored("torch/zip.pt"), in_zip, load, _LOAD, summed=True),
    "torch-legacy": Reader(stored("torch/legacy.pt"), in_legacy, load, _LOAD),
    "run": Reader(lambda: stopped_run()[:1], in_run, resume, (ValueError, *_LOAD), "checkpoint.safetensors"),
    "metrics": Reader(lambda: stopped_run()[1:], in_lines, resume_with_metrics, (), "metrics.jsonl"),
    "params": Reader(stored("mxnet/images.params", "mx-states-1.params"), in_numbers, mx.nd.load, _MX),
    "states": Reader(stored("mx-states-1.params"), in_states, load_states, _MX),
    "symbol": Reader(
        stored("mxnet/images-symbol.json", "mxnet/sequences-symbol.json"), in_symbol, load_symbol, _MX
    ),
    "graph": Reader(graphs, in_json, show_graph, (ValueError,), "graph"),
    "idx": Reader(
        lambda: [IDX, gzip.compress(IDX, mtime=0)], in_idx, lambda path: read_idx(path, (2, 2)), (ValueError,)
    ),
    "cifar": Reader(
        lambda: [cifar_archive()], in_cifar, load_cifar, (RuntimeError,), "cifar-100-python.tar.gz", True
    ),
    "csv": Reader(lambda: [b"1,2.5,3\n4,5,-6e1\n"], in_cells, lambda path: mx.io.CSVIter(path, (3,), 1), _MX),
    "notebook": Reader(
        lambda: [json.dumps(a_notebook()).encode()],
        in_notebook,
        export,
        (ExportError,),
    ),
    "message": Reader(messages, in_json, receive, ()),
}
