"""Each file that once crashed a reader, hung it or got past it, and each that a writer must not write."""

import collections
import gzip
import io
import json
import pickle
import struct
import sys
import zipfile

import numpy as np
import pytest
import safetensors.numpy

import nbdl
import nbdl.mx as mx
from nbdl import nn
from nbdl.export.cells import ExportError, read_notebook
from nbdl.export.pipeline import export_notebook
from nbdl.formats import container, documents, limits
from tests.export import notebooks
from tests.fuzz import readers
from tests.fuzz.caps import capped
from tests.fuzz.mutations import DOUBLING, DUCKS, look_alike, pushing
from tests.fuzz.readers import STORED, TRIPWIRE, archive, saved


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with capped():
        yield tmp_path / "fuzzed"


def refused(read, path, data, kind, cause):
    path.write_bytes(data)
    with pytest.raises(kind, match=cause) as caught:
        read(path)
    assert len(str(caught.value)) < 1500 and "\x1b" not in str(caught.value)
    return str(caught.value)


def again(value, **options):
    return nbdl.load(io.BytesIO(saved(value)), **options)


# ---- checkpoints and PyTorch's archives


def tree(node, **metadata):
    metadata = {
        "nbdl.version": "1",
        "nbdl.tree": node if isinstance(node, str) else json.dumps(node),
        **metadata,
    }
    return safetensors.numpy.save({"w": np.ones(2, "f4")}, metadata)


def node(kind, *items, **more):
    return {"type": kind, "items": items, **more}


def same(number):
    return {"type": "same", "as": number}


def entries(**values):
    return {"type": "dict", "entries": list(values.items())}


def an_object(name, state):
    return {"type": "object", "name": name, "state": state}


def doubling():
    made = node("list", id=0)
    for number in range(60):
        made = node("list", made, same(number), id=number + 1)
    return made


def call(name, *arguments):
    return b"c%b\n%b\n(%btR" % (*name.encode().rsplit(b".", 1), b"".join(arguments))


def storage(kind=b"Byte"):
    return b"(%bctorch\n%bStorage\n%b%bK\2tQ" % (pushing("storage"), kind, pushing("0"), pushing("cpu"))


def tensor(shape, strides, over=None, offset=0):
    return call("torch._utils._rebuild_tensor", over or storage(), pushing(offset), shape, strides)


FUNCTION = {"type": "name", "name": TRIPWIRE}
DUCK = an_object("argparse.Namespace", entries(**dict.fromkeys(DUCKS, FUNCTION)))
ENDLESS = {"type": "tensor", "data": "w", "view": [[2**40, 2], [0, 0], 0]}
ONE, LARGE = pushing((1,)), pushing(list(range(20_000))) + b"q\0"
LOADS = {
    "a look-alike storage": (lambda: archive(tensor(ONE, ONE, look_alike(TRIPWIRE))), "got Namespace"),
    "look-alike attributes": (lambda: tree({"type": "tensor", "data": "w", "state": DUCK}), "got Namespace"),
    "look-alike state": (lambda: tree(an_object("argparse.Namespace", DUCK)), "got Namespace"),
    "a look-alike table": (
        lambda: tree(an_object("nbdl.nn.Linear", entries(_hook_options=DUCK))),
        "_hook_options",
    ),
    "a factory": (
        lambda: tree(
            node(
                "numpy generator", {"type": "object", "name": "collections.defaultdict", "factory": FUNCTION}
            )
        ),
        "got defaultdict",
    ),
    "an endless shape": (lambda: archive(tensor(pushing(range(2**61)), ONE)), "got range"),
    "an endless table": (lambda: tree(an_object("nbdl.nn.Linear", entries(_modules=ENDLESS))), "got Tensor"),
    "an endless random state": (lambda: tree(node("generator", ENDLESS)), "not contiguous"),
    "an endless array of nothing": (
        lambda: archive(
            call(
                "numpy._core.numeric._frombuffer",
                pushing(b""),
                pushing(np.dtype("S")),
                pushing((2**40,)),
                pushing("C"),
            )
        ),
        "0 bytes cannot be",
    ),
    "a doubling dtype": (lambda: tree(node("numpy dtype", doubling())), "got list"),
    "a doubling device": (lambda: archive(call("torch.device", DOUBLING)), "got tuple"),
    "a doubling member": (
        lambda: tree({"type": "enum", "name": f"{readers.__name__}.Colour", "value": doubling()}),
        "none of its values",
    ),
    "a doubling key": (lambda: archive(b"})" + DOUBLING[1:] + b"Ns"), "far more than the file holds"),
    "one list, copied often": (
        lambda: archive(b"(" + LARGE + call("collections.deque", b"h\0") * 20_000 + b"l"),
        "far more than the file holds",
    ),
    "deep JSON": (lambda: tree("[" * 10**6), "nested more than"),
    "deep lists": (lambda: tree('{"type":"list","items":[' * 1001 + "]}" * 1001), "nested more than 1000"),
    "zeros that pack well": (
        lambda: archive(b"N", ("a/data/1", bytes(80 * 2**20)), compression=zipfile.ZIP_DEFLATED),
        "past the limit",
    ),
    "a member twice": (lambda: archive(b"N", ("a/data/0", b"ab")), "'data/0' twice"),
    "a member before the start": (lambda: b"PK" + archive(b"N")[40:], "zip archive"),
    "a key twice": (lambda: tree({"type": "dict", "entries": [["a", 1], ["a", 2]]}), "'a' twice"),
    "a pickled key twice": (lambda: archive(b"}(K\1NK\1Nu"), "key 1 twice"),
    "a field twice": (lambda: tree('{"type":"list","items":[1],"items":[2]}'), "'items' twice"),
    "lost items": (lambda: tree({"type": "list"}), "'items' is missing"),
    "a lost part": (lambda: tree(node("float")), "has 0 parts"),
    "a lost version": (
        lambda: tree(1).replace(b"nbdl.version", b"nbdl.versiom"),
        "'nbdl.version' is missing",
    ),
    "bytes that are no base64": (lambda: tree(node("bytes", "YW*Jj")), "base64"),
    "no such character": (lambda: tree({"type": "scalar", "dtype": "<U1", "hex": "ffffffff"}), "character"),
    "a bare storage": (lambda: archive(b"]" + storage() + b"a"), "bare storage"),
    "an array with no state": (lambda: archive(call("numpy.ndarray") + b"\x85"), "damaged"),
    "a long name": (lambda: tree({"type": "name", "name": "\x1b[2J" + "a." * 200_000}), "allow-list"),
    "a changed weight": (lambda: saved(nbdl.ones(2))[:-1] + b"\0", "checksum"),
    "a changed number": (lambda: saved({"epoch": 1234}).replace(b"1234]", b"1235]"), "checksum"),
    "a changed dtype": (lambda: saved(nbdl.ones(2)).replace(b"F32", b"I32"), "checksum"),
}


@pytest.mark.parametrize(("make", "cause"), LOADS.values(), ids=LOADS)
def test_load_refuses(make, cause, file):
    assert str(file) in refused(readers.load, file, make(), (RuntimeError, pickle.UnpicklingError), cause)


def test_deep_json_is_refused_whatever_the_recursion_limit(file):
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(10**7)
    try:
        refused(nbdl.load, file, tree("[" * 10**6), RuntimeError, "nested more than")
    finally:
        sys.setrecursionlimit(usual)


def test_brackets_in_text_are_no_nesting(monkeypatch):
    monkeypatch.setattr(documents, "_CHUNK", 3)
    value = [["[[[{{{", '\\"[[[', "\\", "[[["], "]]]"]
    assert documents.parse(json.dumps(value), 2) == value
    with pytest.raises(documents.Unreadable, match="nested"):
        documents.parse(json.dumps(["]]]", value]), 2)


def test_any_byte_but_zero_is_true():
    flags = nbdl.load(io.BytesIO(archive(tensor(pushing((2,)), ONE, storage(b"Bool")))))
    plain = nbdl.load(io.BytesIO(safetensors.numpy.save({"a": np.array([2, 0], "u1").view(bool)})))["a"]
    assert flags.numpy().tobytes() == plain.numpy().tobytes() == b"\1\0"


def test_python_2s_text_and_classes_as_values_arrive_as_such_and_can_be_saved():
    loaded = nbdl.load(io.BytesIO(archive(b"}U\1accollections\nOrderedDict\ns")))
    assert again(loaded) == loaded == {"a": collections.OrderedDict}


def test_another_program_may_add_to_the_metadata(file):
    nbdl.save({"w": nbdl.ones(2), "b": nbdl.zeros(1)}, file)
    with safetensors.safe_open(file, "np") as opened:
        metadata = {**opened.metadata(), "licence": "MIT"}
    safetensors.numpy.save_file(safetensors.numpy.load_file(file), "edited", metadata)
    assert nbdl.load("edited")["w"].tolist() == [1, 1]


def nested(depth, wrap=lambda inner: {"a": inner}):
    value = None
    for _ in range(depth):
        value = wrap(value)
    return value


def test_the_deepest_state_loads_from_a_deep_stack_and_leaves_the_recursion_limit():
    usual, data = sys.getrecursionlimit(), saved(nested(limits.MOST_DEPTH))

    def from_depth(depth):
        return from_depth(depth - 1) if depth else nbdl.load(io.BytesIO(data))

    value, depth = from_depth(600), 0
    while value is not None:
        value, depth = value["a"], depth + 1
    assert (depth, sys.getrecursionlimit()) == (limits.MOST_DEPTH, usual)


def test_a_tuple_in_a_cycle_takes_no_other_values_place():
    ring, other = ([],), [1]
    ring[0].append(ring)
    first, _, again_other, again_ring = again([ring, other, other, ring])
    assert again_ring is first and again_other == [1]


def test_a_long_key_comes_back():
    key = tuple(range(20_000))
    assert again({key}) == {key}


def test_a_key_that_many_tables_share_comes_back():
    board = tuple(range(2000))
    tables = [{board: visits} for visits in range(3000)]
    assert again(tables) == tables


def test_data_may_hide_a_method_and_a_layer_may_have_its_own_forward():
    x, layer = again([having(-nbdl.ones(1), mean=0.5), having(nn.Linear(1, 1), forward=nn.functional.relu)])
    assert x.mean == 0.5 and layer(x).tolist() == [0]


@pytest.mark.parametrize("norm", [nn.utils.weight_norm, nn.utils.spectral_norm])
def test_a_layer_with_one_of_nbdls_hooks_comes_back(norm):
    layer, x = norm(nn.Linear(2, 2)).eval(), nbdl.ones(2)
    assert again(layer)(x).tolist() == layer(x).tolist()


class Buffer(collections.deque):
    pass


def having(thing, **attributes):
    vars(thing).update(attributes)
    return thing


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: nested(limits.MOST_DEPTH + 1), "nested too deeply"),
        (lambda: having(nbdl.ones(1), mean=nn.functional.relu), "own attribute mean"),
        (lambda: having(nn.Linear(1, 1), train=nn.functional.relu), "replaces the method train"),
        (Buffer, "cannot store a Buffer"),
        (ValueError, "cannot store a ValueError"),
        (lambda: [{(key,): 0} for key in [tuple(range(5000))] for _ in range(1000)], "far more than"),
        (lambda: {f"{n:0100}": nbdl.ones(1) for n in range(20)}, "names of these tensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_save_refuses_what_load_would(make, cause, file, monkeypatch):
    nbdl.save("old", file)
    monkeypatch.setattr(container, "MOST_HEADER_BYTES", 4000)
    with pytest.raises((TypeError, ValueError), match=cause):
        nbdl.save(make(), file)
    assert nbdl.load(file) == "old" and list(file.parent.iterdir()) == [file]


# ---- runs


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda saved: saved.pop("step"), r"\['step'\] is missing or wrong"),
        (lambda saved: saved.update(loops=[]), r"\['loops'\]"),
        (lambda saved: saved["rest"].update(totals={"loss": 1}), r"\['rest'\]\['totals'\]\['loss'\]"),
        (lambda saved: saved["rest"]["random"]["numpy"]["state"].update(pos=10**9), "generator 'numpy'"),
        (
            lambda saved: saved["rest"]["random"].update({"state rng": nbdl.get_rng_state()}),
            "generator 'rng'",
        ),
        (lambda saved: saved["rest"]["epoch_start"]["state"].clear(), "the epoch's start"),
        (lambda saved: saved.update({"nbdl.run": 2}), "has format 2"),
    ],
    ids=["step", "loops", "totals", "position", "kind", "start", "newer"],
)
def test_an_edited_run_is_refused(edit, cause, file):
    readers.resume(path := file / "checkpoint.safetensors", stop=4)
    edit(contents := nbdl.load(path))
    assert str(path) in refused(readers.resume, path, saved(contents), ValueError, cause)


# ---- MXNet

PARAMS = struct.pack("<QQQIiIqiiif", 0x112, 0, 1, 0xF993FAC9, 0, 1, 1, 1, 0, 0, 1.0)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (PARAMS + struct.pack("<QQ", 0, 1) + b"a", "goes on after"),
        (PARAMS.replace(b"\xc9", b"\xcb") + bytes(8), "newer MXNet"),
    ],
    ids=["lost names", "newer"],
)
def test_an_array_file_is_refused(data, cause, file):
    refused(mx.nd.load, file, data, mx.MXNetError, f"fuzzed.*{cause}")


@pytest.mark.parametrize(
    ("name", "number", "cause"),
    [("count:0", -1, "damaged"), ("count:1", np.nan, "damaged"), ("nbdl:states", 2, "newer nbdl")],
)
def test_trainer_states_are_refused(name, number, cause, file):
    mx.nd.save(file, {**mx.nd.load(STORED / "mx-states-1.params"), name: mx.nd.array([number])})
    assert str(file) in refused(readers.load_states, file, file.read_bytes(), mx.MXNetError, cause)


def splits(count):
    document = json.loads(mx.sym.split(mx.sym.var("x"), num_outputs=10_000).tojson())
    document["nodes"] += document["nodes"][-1:] * count
    return json.dumps(document)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: splits(20_000), "outputs"),
        (lambda: splits(0).replace("10901", "20000"), "newer MXNet"),
        (lambda: splits(0).replace('"op": "null"', '"op": "relu", "op": "null"'), "'op' twice"),
        (lambda: mx.sym.zeros((7,)).tojson().replace("(7,)", "(None,)"), "has the shape"),
    ],
    ids=["outputs", "newer", "twice", "none"],
)
def test_a_symbol_is_refused(make, cause, file):
    refused(mx.sym.load, file, make().encode(), mx.MXNetError, f"fuzzed.*{cause}")


def test_mxnets_writers_refuse_what_its_readers_would(file):
    with pytest.raises(mx.MXNetError, match=r"could not be loaded again.*absurd size"):
        mx.sym.var("x", shape=(2**31,)).save(file)
    with pytest.raises(mx.MXNetError, match="cannot hold an array of shape"):
        mx.nd.save(file, mx.nd.ones((1,) * 33))
    assert not file.exists()


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"1,2\n3,4\n5,6\n", "lines of 3 numbers"), (b"a,b,c\n1,2,3\n", "could not convert"), (b"", "no line")],
)
def test_a_table_is_refused(data, cause, file):
    refused(readers.READERS["csv"].read, file, data, mx.MXNetError, f"fuzzed.*{cause}")


def test_images_and_labels_that_differ_in_number_are_refused(file):
    file.write_bytes(struct.pack(">4I", 0x803, 2, 28, 28) + bytes(2 * 784))
    labels = struct.pack(">2I", 0x801, 1) + b"\0"
    refused(
        lambda path: mx.io.MNISTIter(file, path, 1), file.with_name("y"), labels, mx.MXNetError, "1 labels"
    )


# ---- data sets


def test_an_idx_file_may_not_claim_far_more_than_its_size(file):
    data = gzip.compress(struct.pack(">4I", 0x803, 2**27, 2, 2))
    refused(readers.READERS["idx"].read, file, data, ValueError, "fuzzed.*far more than its size")


def batch(labels):
    return b"\x80\x03}(%b%b%b%bu." % (
        pushing("data"),
        pushing(np.zeros((1, 3072), "u1")),
        pushing("fine_labels"),
        labels,
    )


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: readers.cifar_archive()[:-8] + bytes(8), "CRC check failed"),
        (lambda: readers.cifar_archive(bytes(80 * 2**20)), "limit for its size"),
        (lambda: readers.cifar_archive(batch(DOUBLING)), "whole numbers"),
        (lambda: readers.cifar_archive(batch(pushing([[1]]))), "whole numbers"),
        (lambda: readers.cifar_archive(meta=pickle.dumps({"fine_label_names": range(2**60)})), "got range"),
    ],
    ids=["sum", "zeros", "doubling", "nested", "endless"],
)
def test_cifar_is_refused(make, cause, file):
    message = refused(
        readers.load_cifar, file.with_name("cifar-100-python.tar.gz"), make(), RuntimeError, cause
    )
    assert ("cannot unpack" in message) == (not list(file.parent.glob("*/*")))


# ---- graphs, notebooks and messages


def graph_with(*path_and_text):
    document = holder = json.loads((STORED / "graph-1.json").read_text())
    *path, last, text = path_and_text
    for step in path:
        holder = holder[step]
    holder[last] = "@"
    return json.dumps(document).replace('"@"', text).encode()


@pytest.mark.parametrize(
    "edit",
    [
        ("sample", "nodes", 0, "-1"),
        ("sample", "nodes", 0, "1e999"),
        ("sample", "nodes", 0, "9" * 400),
        ("more", "[" * 500 + "]" * 500),
        ("title", '"a", "title": "b"'),
    ],
    ids=lambda edit: edit[-1][:8],
)
def test_a_graph_is_refused(edit, file):
    refused(readers.show_graph, file, graph_with(*edit), ValueError, "this graph is damaged")


def test_a_graph_with_many_long_links_or_long_numbers_is_drawn():
    document = json.loads((STORED / "graph-1.json").read_text())
    graph = document["graph"]
    op = {**graph["nodes"][-1], "group": None}
    graph["nodes"] += [{**op, "inputs": [0]}] * 3000
    graph["groups"] += [
        {**graph["groups"][0], "parent": None, "open": False, "series": 99, "name": "1" * 50_000 + end}
        for end in ("a1", "b2")
    ]
    assert nbdl.Graph.from_json(json.dumps({**document, "sample": None})).to_svg().count("<polygon") > 3000


def test_a_deep_models_graph_loads_again():
    model = nn.ReLU()
    for _ in range(205):
        model = nn.Sequential(model, nn.Tanh())
    with documents.headroom():
        text = nbdl.graph(model, nbdl.ones(1)).to_json()
    assert nbdl.Graph.from_json(text).to_dot()


def notebook(*cells, **more):
    return json.dumps({**notebooks.document(*cells), **more}).encode()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (notebook("1", nbformat=5), "has format 5"),
        (notebook(("", {"source": {"print(1)": 0}})), "another structure"),
        (b"[" * 10**5, "nested more than"),
    ],
    ids=["newer", "source", "deep"],
)
def test_a_notebook_is_refused(data, cause, file):
    refused(read_notebook, file, data, ExportError, f"fuzzed.*{cause}")


@pytest.mark.parametrize(
    "source", ["x = " + "-" * 9000 + "1", "print(" + "9" * 5000 + ")"], ids=["deep", "long"]
)
def test_a_cell_that_python_cannot_parse_is_named(source, file):
    refused(readers.export, file, notebook(source), ExportError, "cell 1, line 1: SyntaxError")


def test_a_widgets_saved_state_may_hold_any_number(file):
    text = json.dumps(readers.a_notebook()).replace('"value": 3', '"value": 1e999')
    file.write_text(text.replace('"index": 1', '"index": -9'))
    script = export_notebook(read_notebook(file), "train.py").text.lower()
    assert 'float("inf")' in script and '"a"' in script


@pytest.mark.parametrize(("read", "kind"), [(read_notebook, ExportError), (mx.sym.load, mx.MXNetError)])
def test_a_huge_file_is_refused_unread(read, kind, file):
    with file.open("wb") as sparse:
        sparse.truncate(limits.MOST_DOCUMENT_BYTES + 1)
    with pytest.raises(kind, match=r"fuzzed.*limit of"):
        read(file)


def test_the_page_gets_a_reason_for_a_request_that_makes_no_sense():
    kernel = readers.Kernel()
    for content in None, [], "everything":
        assert kernel.receive(content) == "ValueError: expected a request with a name"
    assert "no such node" in kernel.receive({"name": "details", "args": {**kernel.known, "node": -1}})
    assert "'node', got NoneType" in kernel.receive({"name": "details", "args": kernel.known})
    assert "'path', got NoneType" in kernel.receive({"name": "export", "args": {}})
    assert kernel.receive({"name": "details", "args": {**kernel.known, "node": 0}}) is None
