"""MXNet's files, sound and damaged."""

import json
import os
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import nbdl.mx as mx
from nbdl.mx import gluon, nd
from tests.mx import exchanging

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests" / "stored"


def test_files_that_mxnet_wrote_load():
    exchanging.check(mx, STORED / "mxnet")


def test_our_files_load_and_are_laid_out_as_mxnets(tmp_path):
    exchanging.write(mx, tmp_path)
    exchanging.check(mx, tmp_path)
    for name in ("images.params", "sequences.params"):
        assert (tmp_path / name).read_bytes() == (STORED / "mxnet" / name).read_bytes()


def test_real_mxnet_loads_our_files(tmp_path):
    if not (python := os.environ.get("NBDL_MXNET_PYTHON")):
        pytest.skip("needs NBDL_MXNET_PYTHON, an interpreter that has MXNet 1.9.1")
    exchanging.write(mx, tmp_path)
    subprocess.run([python, "-m", "tests.mx.exchanging", "check", tmp_path], cwd=ROOT, check=True)


def test_an_array_file_that_is_cut_or_changed_anywhere_loads_or_is_refused(tmp_path):
    nd.save(tmp_path / "a", {"first": nd.ones((2, 1)), "é": nd.zeros(1, dtype="int8")})
    whole = (tmp_path / "a").read_bytes()
    for end in range(len(whole)):
        with pytest.raises(mx.MXNetError, match="truncated"):
            nd.load_frombuffer(whole[:end])
    refused = 0
    for at in range(len(whole)):
        try:
            nd.load_frombuffer(whole[:at] + b"\xff" + whole[at + 1 :])
        except mx.MXNetError:
            refused += 1
    assert refused > len(whole) / 2


def array_file(*shape, count=1, storage=0):
    return struct.pack(
        f"<QQQIiI{len(shape)}qiii", 0x112, 0, count, 0xF993FAC9, storage, len(shape), *shape, 1, 0, 0
    )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (array_file(10**6, 10**6), "claims 1000000000000 elements"),
        (array_file(2**62, 2**62, 0), "claims the shape"),
        (array_file(1, count=2**60), f"claims {2**60} arrays"),
        (array_file(1, storage=1), "sparse"),
        (b"<html>not found</html>....", "does not start as"),
    ],
)
def test_an_array_file_is_refused_with_its_cause(data, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        nd.load_frombuffer(data)


def changed(node, **parts):
    document = json.loads(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc").tojson())
    document["nodes"][node].update(parts)
    return json.dumps(document)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (changed(3)[:200], "truncated"),
        ("[" * 100_000, "nested more than"),
        ("[]", "to be a dict"),
        (changed(3, inputs=[[3, 0, 0]]), "only 3 nodes come before"),
        (changed(3, inputs=[[0, 5, 0]]), "no such output"),
        (changed(3, inputs=[[0, 0, 0]]), "has 1 inputs"),
        (changed(3, op="_contrib_ROIAlign"), "leaves out"),
        (changed(3, attrs={"num_hidden": "__import__('os').mkdir('ran')"}), "a whole number"),
        (changed(3, attrs={"num_hidden": "1+1"}), "a whole number"),
        (changed(3, attrs={"num_hidden": str(10**15)}), "absurd size"),
        (changed(3, op="SliceChannel", attrs={"num_outputs": str(10**9)}), "outputs"),
        (changed(1, attrs={"__shape__": "(1000000, 1000000, 1000000)"}), "absurd size"),
        (changed(1, attrs={"__shape__": "(2**9,)"}), "has the shape"),
        (changed(1, attrs={"__dtype__": "99"}), "unknown dtype"),
    ],
    ids=lambda value: value[:20],
)
def test_a_symbol_file_is_refused_with_its_cause(text, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s.json").write_text(text)
    with pytest.raises(mx.MXNetError, match=f"cannot load 's.json'.*{cause}"):
        mx.sym.load("s.json")
    assert os.listdir() == ["s.json"]


def test_sizes_that_multiply_to_too_much_are_refused_at_bind():
    symbol = mx.sym.load_json(changed(3, attrs={"num_hidden": str(2**30)}))
    with pytest.raises(mx.MXNetError, match="fc_weight would have shape"):
        symbol.simple_bind(mx.cpu(), data=(1, 2**20))


def test_a_symbol_from_before_version_1_loads():
    text = changed(3, attrs={}, param={"num_hidden": "2", "no_bias": "False"}, attr={"lr_mult": "0.5"})
    symbol = mx.sym.load_json(text)
    assert symbol.infer_shape(data=(4, 3))[1] == [(4, 2)] and symbol.attr("lr_mult") == "0.5"


def trained(steps, states=None):
    net = gluon.nn.Dense(2, in_units=3, weight_initializer="ones")
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.1})
    if states:
        trainer.load_states(states)
    for _ in range(steps):
        net.weight.set_data(nd.ones((2, 3)))
        with mx.autograd.record():
            out = net(nd.ones((1, 3)) * (trainer.optimizer.num_update - 1.5))
        out.backward()
        trainer.step(1)
    return trainer, net.weight.data().asnumpy()


def test_optimizer_states_resume_and_pickles_are_not_opened(tmp_path):
    trained(2)[0].save_states(tmp_path / "states")
    for path in (tmp_path / "states", STORED / "mx-states-1.params"):
        np.testing.assert_allclose(trained(1, path)[1], trained(3)[1], rtol=1e-6)
    (tmp_path / "states").write_bytes(b"\x80\x04.")
    with pytest.raises(NotImplementedError, match="pickles"):
        trained(0, tmp_path / "states")


def test_parameters_that_do_not_fit_change_nothing(tmp_path):
    nd.save(tmp_path / "p", {"weight": nd.zeros((2, 3)), "bias": nd.zeros(5)})
    net = gluon.nn.Dense(2, in_units=3, weight_initializer="ones")
    net.initialize()
    with pytest.raises(AssertionError, match=r"has shape \(2,\), and was given \(5,\)"):
        net.load_parameters(tmp_path / "p")
    assert net.weight.data().asnumpy().all()


def rows_of(path):
    return [batch.data[0].asnumpy().tolist()[0] for batch in mx.io.CSVIter(str(path), (2,), 1)]


@pytest.mark.parametrize("row", ["#N/A,4", "3,#DIV/0!", "3,4#5"])
def test_a_spreadsheets_error_in_a_csv_file_is_named_and_no_comment(row, tmp_path):
    (path := tmp_path / "rows.csv").write_text(f"1,2\n{row}\n5,6\n")
    with pytest.raises(mx.MXNetError, match=r"rows\.csv: could not convert string '.*#.*' .* row"):
        rows_of(path)


def test_a_csv_file_may_have_the_header_that_numpy_writes(tmp_path):
    np.savetxt(path := tmp_path / "rows.csv", [[1, 2], [3, 4]], delimiter=",", header="a,b")
    assert rows_of(path) == [[1, 2], [3, 4]]
