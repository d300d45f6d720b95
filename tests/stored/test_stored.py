import json
import pickle
import shutil
import sys
from pathlib import Path

import pytest

import nbdl
from nbdl.core import convert
from nbdl.diagnose.snapshot.public import MIME_TYPE
from nbdl.formats.values import CODECS
from tests.stored import programs

HERE = Path(__file__).parent


def test_first_pickle_format_loads_and_trains_on():
    stored = pickle.loads((HERE / "pickle-1.pkl").read_bytes())
    model, optimizer, x = stored["model"], stored["optimizer"], nbdl.ones(1, 2)
    assert (stored["tensor"].tolist(), stored["tensor"].dtype) == ([[0, 3], [1, 4], [2, 5]], nbdl.int16)
    assert stored["dtype"] is nbdl.float64
    model.load_state_dict(stored["weights"])
    optimizer.load_state_dict(stored["moments"])
    assert model(x).item() == pytest.approx(0.625)  # every parameter is 0.25
    model(x).sum().backward()
    optimizer.step()
    assert model[2].bias.item() == pytest.approx(0, abs=1e-6) and optimizer.state[model[2].bias]["step"] == 2
    nbdl.set_rng_state(stored["random"])
    assert nbdl.randperm(6).tolist() == [5, 0, 1, 3, 4, 2]


def test_newer_pickle_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(convert, "_PICKLE_VERSION", 2)
        data = pickle.dumps(nbdl.ones(1))
    with pytest.raises(ValueError, match="newer nbdl"):
        pickle.loads(data)


def test_first_checkpoint_format_loads():
    stored = nbdl.load(HERE / "checkpoint-1.safetensors")
    model, (grid, transposed) = stored["model"], stored["views"]
    model.load_state_dict(stored["weights"])
    assert model(nbdl.ones(2)).tolist() == [0.625, 0.625] and model[2].weight is model[0].weight
    grid += 1
    assert (transposed.tolist(), transposed.dtype) == ([[1, 4], [2, 5], [3, 6]], nbdl.int16)
    assert (stored["half"].item(), stored["half"].dtype) == (1.5, nbdl.bfloat16)
    assert stored["plain"] == {
        1: (None, nbdl.inf, b"\xff", {2}, {"a": 2, "b": 1}, (2,), nbdl.float64, nbdl.device("cpu"))
    }
    assert repr(stored["numpy"]) == "[array([1, 2], dtype=uint16), np.float32(0.5)]"
    assert stored["args"].lr == 0.1


def test_every_small_value_generator_and_kind_of_layer_loads():
    stored = nbdl.load(HERE / "values-1.safetensors")
    assert repr(stored["values"]) == repr(programs.values())
    (ours, *others), (own, *fresh) = stored["generators"], programs.generators()
    assert ours.get_state().equal(own.get_state())
    assert [each.random() for each in others] == [each.random() for each in fresh]
    assert repr(stored["layers"]) == repr(programs.layers())
    for layer, output in zip(stored["layers"], stored["outputs"], strict=True):
        assert programs.output_of(layer) == pytest.approx(output, abs=1e-5)


def test_an_array_of_objects_loads():
    assert nbdl.load(HERE / "objects-1.safetensors").tolist() == [["a", None], [1, 0.5]]


def test_each_tag_of_a_checkpoint_is_in_a_sample():
    text = b"".join(path.read_bytes() for path in HERE.glob("*.safetensors"))
    assert [tag for tag in CODECS if rf"\"type\":\"{tag}\"".encode() not in text] == []


def test_every_optimizer_and_scheduler_goes_on_from_its_state():
    stored = nbdl.load(HERE / "training-1.safetensors")
    assert list(stored) == [*programs.OPTIMIZERS, *programs.SCHEDULERS]
    for name, saved in stored.items():
        training = programs.Training(name)
        training.weight.data.copy_(nbdl.tensor(saved["weight"], dtype=nbdl.float64))
        training.optimizer.load_state_dict(saved["optimizer"])
        training.scheduler.load_state_dict(saved["scheduler"])
        assert training.three_steps() == pytest.approx(saved["later"], rel=1e-7), name


def test_a_newer_random_state_is_refused():
    state = nbdl.get_rng_state()
    state[0] = 2
    with pytest.raises(RuntimeError, match="format 2, of a newer nbdl"):
        nbdl.set_rng_state(state)


@pytest.mark.parametrize("name", ["zip.pt", "legacy.pt"])
def test_pytorchs_files_load(name):
    stored = nbdl.load(HERE / "torch" / name)
    assert [each.tolist() for each in stored["weights"].values()] == [[[0, 1, 2], [3, 4, 5]], [True, False]]
    assert (stored["views"][2].tolist(), stored["half"].item(), stored["noted"].note) == ([4, 5], 1.5, "a")


def test_a_runs_folder_resumes_and_its_metrics_go_on_alike(tmp_path):
    def rows(folder):
        lines = (folder / "metrics.jsonl").read_text().splitlines()
        return [list({**json.loads(line), "seconds": 0}.items()) for line in lines]

    shutil.copytree(HERE / "run-1", tmp_path / "old")
    assert programs.run(tmp_path / "old") == programs.run(tmp_path / "new") == [0.25, 1.25]
    assert rows(tmp_path / "old") == rows(tmp_path / "new")
    assert (
        (tmp_path / "old/metrics.jsonl").read_bytes().startswith((HERE / "run-1/metrics.jsonl").read_bytes())
    )


def test_a_notebooks_graph_and_widget_load():
    def widgets(notebook):
        return notebook["metadata"]["widgets"]["application/vnd.jupyter.widget-state+json"]["state"].values()

    notebook = json.loads((HERE / "outputs-1.ipynb").read_text())
    bundle = notebook["cells"][0]["outputs"][0]["data"]
    (state,) = (each["state"] for each in widgets(notebook) if "_stored" in each["state"])
    for text in bundle[MIME_TYPE]["json"], state["_stored"]:
        graph = nbdl.Graph.from_json(text)
        assert json.loads(graph.to_json()) == json.loads(text) and [repr(graph)] == bundle["text/plain"]
    widget = nbdl.inspect(graph)
    assert graph._repr_mimebundle_().keys() == bundle.keys()
    assert {key: widget.get_state()[key] for key in ("_stored", "selection")}.items() <= state.items()
    widget.close()


def test_mxnets_arrays_symbols_and_blocks_unpickle(monkeypatch):
    stored = pickle.loads((HERE / "mx-pickle-1.pkl").read_bytes())
    x = stored["array"].astype("float32")
    assert repr(stored["array"].asnumpy()) == "array([1, 2], dtype=int32)"
    assert stored["symbol"].eval(x=x)[0].asnumpy().tolist() == [2, 4]
    assert stored["block"](x.reshape(1, 2)).asscalar() == 3
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules[type(x).__module__].__dict__, "_PICKLE_VERSION", 2)
        data = pickle.dumps(x)
    with pytest.raises(ValueError, match="newer nbdl"):
        pickle.loads(data)
