"""Moving, sharing and saving tensors, `nbdl.cuda`, and what goes wrong."""

import copy
import gc
import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nbdl
import nbdl.nn.functional as F
from nbdl import nn
from nbdl.base import gpu
from nbdl.cli import main
from nbdl.utils.data import DataLoader, TensorDataset, random_split
from tests.gpu import standin


def texts(failure):
    return [Path(site.filename).read_text().splitlines()[site.lineno - 1] for site in failure.value.sites]


# ---- what is there


def test_questions(cuda):
    assert nbdl.cuda.is_available() and nbdl.cuda.is_initialized() and nbdl.cuda.is_bf16_supported()
    assert nbdl.accelerator.current_accelerator() == nbdl.device("cuda")
    assert nbdl.accelerator.device_count() == nbdl.cuda.device_count() >= 1
    found = nbdl.cuda.get_device_properties(cuda)
    assert (found.name, found.major) == (nbdl.cuda.get_device_name(0), nbdl.cuda.get_device_capability()[0])
    free, total = nbdl.cuda.mem_get_info()
    assert 0 < free <= total
    with pytest.raises(RuntimeError, match="'cuda:64' is not available"):
        nbdl.ones(1, device="cuda:64")
    with pytest.raises(ValueError, match="expected a GPU"):
        nbdl.cuda.set_device("cpu")


def test_two_gpus(machine):
    x = nbdl.arange(3.0, requires_grad=True)
    with nbdl.cuda.device(1):
        assert nbdl.cuda.current_device() == 1
        y = x.cuda()
    assert (y.device.index, nbdl.cuda.current_device()) == (1, 0)
    ((y * y).to("cuda:0") * nbdl.tensor(2.0)).sum().backward()
    assert x.grad.tolist() == [0, 4, 8]
    with pytest.raises(RuntimeError, match=r"cuda:1 .* cuda:0"):
        y + y.cuda(0)
    nbdl.cuda.set_device("cuda:1")
    assert nbdl.cuda.FloatTensor([1]).device == nbdl.randn(1, device="cuda").device == y.device


@pytest.mark.parametrize("order", [2, 0, float("inf")])
def test_a_model_on_three_devices_trains_as_on_one(machine, own_kernels, order):
    def run(places):
        nbdl.manual_seed(0)
        layers = nn.ModuleList(nn.Linear(3, 3).to(place) for place in places)
        optimizer, norms = nbdl.optim.Adam(layers.parameters(), 0.1, eps=1), []
        for _ in range(3):
            x = nbdl.ones(2, 3)
            for layer, place in zip(layers, places, strict=True):
                x = layer(x.to(place))
            optimizer.zero_grad()
            x.square().sum().backward()
            norms.append(nn.utils.clip_grad_norm_(layers.parameters(), 0.5, order))
            nn.utils.clip_grad_value_(layers.parameters(), 0.1)
            optimizer.step()
        return [*norms, *layers.parameters()]

    nbdl.testing.assert_close(run([1, "cpu", 0]), run(["cpu"] * 3), check_device=False)


def test_what_takes_tensors_from_any_device(cuda):
    assert nn.DataParallel(nn.Linear(3, 2).to(cuda))(nbdl.ones(3)).device == cuda
    image = nbdl.rand(3, 12, 12, device=cuda)
    T = pytest.importorskip("PIL") and nbdl.vision.transforms
    changes = (
        T.Normalize([0.5] * 3, [1.0] * 3),
        T.RandomCrop(8, 2, padding_mode="reflect"),
        T.RandomRotation(9),
    )
    assert T.Compose([*changes, T.Resize(5), T.ToPILImage()])(image).size == (5, 5)


def failing(status):
    def fail():
        raise standin.cupy.cuda.runtime.CUDARuntimeError(status)

    return fail


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (None, r"CuPy is not installed.*\.\[cuda13\]"),
        ({"__version__": "13.6.0"}, "needs 14 or later"),
        ({"cuda.runtime.getDeviceCount": failing(100)}, "finds no GPU.*CUDA_VISIBLE_DEVICES"),
        (
            {"cuda.runtime.getDeviceCount": failing(35), "cuda.runtime.driverGetVersion": int},
            "no NVIDIA driver",
        ),
        ({"cuda.runtime.getDeviceCount": failing(35)}, "CUDA 13.0, which is too old"),
        ({"cuda.nvrtc.getVersion": failing(1)}, "NVRTC, does not load"),
    ],
)
def test_what_is_missing_is_named(machine, capsys, changes, said):
    with pytest.MonkeyPatch.context() as patch:
        if changes is None:
            patch.setitem(sys.modules, "cupy", None)
        for path, value in (changes or {}).items():
            patch.setattr(f"cupy.{path}", value)
        gpu.cupy = gpu.ndarray = None
        gpu._found.clear()
        assert not nbdl.cuda.is_available() and nbdl.cuda.device_count() == nbdl.cuda.memory_allocated() == 0
        for ask in lambda: nn.Linear(1, 1).to("cuda"), lambda: nbdl.randn(1, device=0):
            with pytest.raises(RuntimeError, match=f"(?s){said}"):
                ask()
        assert main(["info"]) == 0 and gpu.problem().missing in capsys.readouterr().out
    assert nbdl.cuda.is_available() == (changes is None)  # installing CuPy needs no restart


def test_info_lists_the_gpus(cuda, capsys):
    assert main(["info"]) == 0
    assert f"cuda:0       {nbdl.cuda.get_device_name(0)}, sm_" in capsys.readouterr().out


def test_memory_figures(cuda):
    x = nbdl.ones(1 << 18, device=cuda)
    gc.collect()
    nbdl.cuda.reset_peak_memory_stats()
    before = nbdl.cuda.memory_allocated()
    assert nbdl.cuda.max_memory_allocated() == before >= x.nbytes
    x + 1
    assert (nbdl.cuda.memory_allocated(), nbdl.cuda.max_memory_allocated()) == (before, before + x.nbytes)
    nbdl.cuda.empty_cache()
    assert before <= nbdl.cuda.memory_reserved() <= nbdl.cuda.max_memory_reserved()


def test_generators(cuda):
    nbdl.cuda.manual_seed(5)
    states, first = nbdl.cuda.get_rng_state_all(), nbdl.rand(4, device=cuda)
    nbdl.cuda.set_rng_state_all(states)
    with nbdl.random.fork_rng():
        assert nbdl.rand(4, device=cuda).equal(first)
    assert nbdl.rand(4, device=cuda).equal(first) and not nbdl.rand(4, device=cuda).equal(first)
    assert nbdl.rand(4, device=cuda, generator=nbdl.Generator(cuda).manual_seed(5)).equal(first)


def test_the_gpu_needs_no_other_package(machine):
    code = """if True:
        import sys, warnings
        for name in "llvmlite IPython jupyterlab PIL tqdm safetensors threadpoolctl platformdirs".split():
            sys.modules[name] = None
        warnings.simplefilter("error")
        from tests.gpu import standin, test_gpu_training
        with standin.installed():
            assert all(each.isfinite().all() for each in test_gpu_training.trained("cuda"))
    """
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


# ---- copies and streams


def test_pinned_copies_do_not_wait(machine):
    host, made = nbdl.arange(4.0).pin_memory(), []
    assert host.is_pinned() and not nbdl.ones(1).is_pinned()
    assert machine.counted(lambda: host.cuda())["waits"] == 1
    counts = machine.counted(lambda: made.append(host.cuda(non_blocking=True).to("cpu", non_blocking=True)))
    assert (counts["uploads"], counts["downloads"], counts["waits"]) == (1, 1, 0)
    nbdl.cuda.synchronize()
    assert made[0].tolist() == [0, 1, 2, 3]


def test_prefetching_on_a_stream_and_timing(cuda):
    side, (start, end) = nbdl.cuda.Stream(), (nbdl.cuda.Event(enable_timing=True) for _ in "se")
    start.record()
    with nbdl.cuda.stream(side):
        assert nbdl.cuda.current_stream() == side
        x = nbdl.arange(5.0).pin_memory().to(cuda, non_blocking=True)
    assert nbdl.cuda.current_stream() == nbdl.cuda.default_stream() != side
    nbdl.cuda.current_stream().wait_stream(side)
    x.record_stream(nbdl.cuda.current_stream())
    total = x.sum()
    del x
    end.record()
    assert start.elapsed_time(end) > 0 and end.query() and total.item() == 10
    with pytest.raises(ValueError, match="enable_timing"):
        side.record_event().elapsed_time(end)


def test_loaders(cuda):
    x, y = nbdl.arange(12.0).view(6, 2), nbdl.arange(6)
    batch = next(iter(DataLoader([{"x": each, "name": "a"} for each in x], 2, pin_memory=True)))
    assert batch["x"].is_pinned() and batch["x"].equal(x[:2]) and batch["name"] == ["a", "a"]
    on_gpu = TensorDataset(x.to(cuda), y.to(cuda))
    for dataset in random_split(on_gpu, [4, 2])[0], list(on_gpu):
        rows, labels = next(iter(DataLoader(dataset, 3, shuffle=True)))
        assert rows.device == labels.device == cuda and rows.cpu().equal(x[labels.cpu()])


def test_reading_a_few_rows_moves_only_those(machine):
    table = nbdl.zeros(1000, 8, device="cuda")

    def work():
        table[nbdl.tensor([3, 5])] = nbdl.ones(8, device="cuda")
        table.index_put_((nbdl.tensor([3, 3], device="cuda"),), nbdl.tensor(2.0), accumulate=True)
        assert table[table[:, 0] > 0][:, 0].tolist() == [5, 1]

    counts = machine.counted(work)
    assert counts["bytes down"] + counts["bytes up"] < 100


# ---- products


def test_the_tf32_switch(machine, monkeypatch):
    a = nbdl.rand(8, 8, device="cuda")
    exact = a @ a
    monkeypatch.setattr(nbdl.backends.cuda.matmul, "allow_tf32", True)
    assert (
        nbdl.get_float32_matmul_precision() == "high" and nbdl.backends.cuda.matmul.fp32_precision == "tf32"
    )
    assert 0 < (a @ a - exact).abs().max() < 1e-2
    assert [kind for _, kind in machine.products] == [68, 77]


def test_deterministic_scatters(cuda):
    index, values = nbdl.randint(5, (200,)), nbdl.randn(200, 3)
    nbdl.use_deterministic_algorithms(True)
    try:
        got = nbdl.zeros(5, 3, device=cuda).index_add_(0, index.to(cuda), values.to(cuda))
    finally:
        nbdl.use_deterministic_algorithms(False)
    nbdl.testing.assert_close(got.cpu(), nbdl.zeros(5, 3).index_add_(0, index, values))


# ---- other libraries


def test_sharing_with_cupy(cuda):
    x = nbdl.arange(6.0, device=cuda).view(2, 3).T
    for theirs in gpu.cupy.asarray(x), gpu.cupy.from_dlpack(x):
        assert (theirs.data.ptr, theirs.strides) == (x.data_ptr(), (4, 12))
        for back in nbdl.as_tensor(theirs), nbdl.from_dlpack(theirs), nbdl.from_dlpack(nbdl.to_dlpack(x)):
            assert back.data_ptr() == x.data_ptr() and back.equal(x)
    assert nbdl.from_dlpack(x, copy=True).data_ptr() != x.data_ptr()
    assert nbdl.from_dlpack(x, device="cpu").equal(x.cpu())
    assert nbdl.from_dlpack(x.bfloat16()).dtype is nbdl.bfloat16
    assert not hasattr(x.cpu(), "__cuda_array_interface__")
    with pytest.raises(RuntimeError, match="detach"):
        gpu.cupy.asarray(x.clone().requires_grad_())


def test_numpy_needs_a_copy(cuda):
    x = nbdl.ones(2, device=cuda, requires_grad=True)
    for convert in np.asarray, nbdl.Tensor.numpy:
        with pytest.raises(TypeError, match=r"cpu\(\)"):
            convert(x.detach())
    assert x.numpy(force=True).tolist() == [1, 1]
    assert repr(x).endswith("device='cuda:0', requires_grad=True)")
    with pytest.raises(AssertionError, match="'device'"):
        nbdl.testing.assert_close(x, x.cpu())


# ---- files


def saved(state):
    nbdl.save(state, file := io.BytesIO())
    return file.getvalue()


def test_tensors_come_back_where_they_were_and_as_aliases(cuda):
    whole = nn.Parameter(nbdl.arange(12.0, device=cuda).view(3, 4))
    state = {"whole": whole, "tied": whole.detach(), "part": whole.detach()[1:, ::2], "cpu": nbdl.ones(1)}
    state |= {"empty": whole.detach()[:0], "half": whole.detach().bfloat16()}
    for back in pickle.loads(pickle.dumps(state)), copy.deepcopy(state), nbdl.load(io.BytesIO(saved(state))):
        nbdl.testing.assert_close(back, state)
    back["tied"].zero_()
    assert isinstance(back["whole"], nn.Parameter) and not back["whole"].any() and not back["part"].any()


@pytest.mark.parametrize(
    ("where", "wanted"),
    [
        ("cpu", "cpu cpu"),
        ("cuda", "cuda:0 cuda:0"),
        ({"cuda:1": "cuda:0"}, "cuda:0 cpu"),
        (lambda storage, location: storage, "cpu cpu"),
        (lambda storage, location: storage.cuda(1), "cuda:1 cuda:1"),
        (lambda storage, location: None, "cuda:1 cpu"),
    ],
)
def test_map_location(machine, where, wanted):
    back = nbdl.load(io.BytesIO(saved([nbdl.ones(2, device=1), nbdl.ones(2)])), where)
    assert [str(each.device) for each in back] == wanted.split() and all(each.all() for each in back)


def test_a_file_from_a_gpu_that_is_not_here_says_so(machine):
    data = saved(nbdl.ones(2, device=1))
    machine.gpus = 1
    with pytest.warns(nbdl.FallbackWarning, match="saved from cuda:1"):
        assert nbdl.load(io.BytesIO(data)).is_cpu


@pytest.mark.parametrize("zipped", [True, False])
def test_torchs_files_load_onto_a_gpu(cuda, zipped):
    import torch

    layer = torch.nn.Linear(3, 2)
    torch.save(dict(layer.named_parameters()), file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    weight = nbdl.load(io.BytesIO(file.getvalue()), map_location=cuda)["weight"]
    assert weight.device == cuda and weight.requires_grad and weight.tolist() == layer.weight.tolist()


# ---- errors


def test_a_bad_index_is_reported_on_its_line_and_the_gpu_goes_on(cuda):
    table, labels = nn.Embedding(5, 3).to(cuda), nbdl.tensor([1, 7], device=cuda)
    for attempt in (
        lambda: table(labels),
        lambda: table.weight[labels],
        lambda: F.cross_entropy(table.weight[:2], labels),
        lambda: table.weight.detach().__setitem__(labels, 0),
    ):
        with pytest.raises(IndexError, match="7") as failure:
            attempt()
        assert any("lambda" in text for text in texts(failure))
        assert table(labels % 5).all()


def test_mixed_devices_name_both_lines(cuda):
    model = nn.Linear(3, 2).to(cuda)
    batch = nbdl.ones(4, 3)
    with pytest.raises(RuntimeError, match="same device") as failure:
        model(batch)
    assert failure.value.fix == "move the tensor on cpu with .to('cuda:0')"
    assert all(any(part in text for text in texts(failure)) for part in ("model(b", "batch =", "model ="))
    with pytest.raises(RuntimeError, match="same device"):
        batch[nbdl.tensor([0], device=cuda)] = 1


def test_out_of_memory_names_the_largest_tensors(machine, own_kernels):
    nbdl.cuda.set_per_process_memory_fraction(2**-12)  # 4 MiB
    kept = [nbdl.ones(1 << 16, device="cuda") for _ in range(10)]
    large = nbdl.ones(1 << 18, device="cuda")
    with pytest.raises(nbdl.cuda.OutOfMemoryError, match=r"2\.5 MiB in 10 tensors") as failure:
        large + 1
    assert [text.split()[0] for text in texts(failure)][:3] == ["large", "kept", "large"]
    del kept
    assert (large + 1)[0].item() == 2
