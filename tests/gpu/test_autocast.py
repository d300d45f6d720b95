"""Mixed precision. The dtypes are those that PyTorch's manual lists for CUDA."""

import threading

import pytest
import torch

import nbdl
import nbdl.nn.functional as F
from nbdl import nn

pytestmark = pytest.mark.usefixtures("own_kernels")
both = pytest.mark.parametrize("dtype", [nbdl.float16, nbdl.bfloat16], ids=str)

LOWERED = """x @ x.T; h @ x.T; x.mv(x[0]); nbdl.addmm(x, x, h); nbdl.addbmm(x, x[None], h[None])
nbdl.einsum('ij,jk', x, h); F.linear(h, x, x[0])
F.conv1d(h, x[..., None]); F.conv_transpose1d(x, h[..., None])
F.scaled_dot_product_attention(x, h, x, x); F.scaled_dot_product_attention(x, h, x, is_causal=True)
nn.MultiheadAttention(4, 2, add_bias_kv=True).to(x)(x, x, h)[0]; nn.LSTM(4, 3).to(x)(x)[0]
nn.GRU(4, 3, 2).to(x)(h)[0]; nn.LSTMCell(4, 4).to(x)(h, (x, x))[1]; F.prelu(h, x[0]); h.relu(); h.tanh()
nn.BatchNorm1d(4).to(x)(h); h.sum(dtype=h.dtype); h * 2"""
RAISED = """h.exp(); h.abs().log(); h ** 2; h.abs().rsqrt(); h.sum(0); h.cumsum(0); h.softmax(0); h.norm()
h.log_softmax(1); h.logsumexp(0); F.layer_norm(h, (4,), x[0]); F.group_norm(h, 2); F.softplus(h); h + x
F.cross_entropy(h, k); F.cross_entropy(h, k, x[0].detach().abs()); F.nll_loss(h, k); F.mse_loss(h, h * 2)
F.l1_loss(h, h * 2); F.binary_cross_entropy_with_logits(h, x.sigmoid()); nbdl.cdist(h, h + 1)
F.cosine_similarity(h, x); nn.TransformerEncoderLayer(4, 2, 8, 0.0).to(x)(x)"""


@both
def test_dtypes_values_and_gradients(cuda, dtype):
    for table, wanted in (LOWERED, dtype), (RAISED, nbdl.float32):
        for source in table.replace("\n", "; ").split("; "):
            results = []
            for on in (True, False):
                nbdl.manual_seed(0)
                x = nbdl.randn(4, 4).to(cuda).requires_grad_()
                names = {"x": x, "h": x.to(dtype) if on else x, "k": nbdl.arange(4, device=cuda)}
                with nbdl.autocast("cuda", dtype, enabled=on):
                    out = eval(source, globals(), names)
                (out.float() * out.detach().float().cos()).sum().backward()
                results.append(out)
                assert x.grad.dtype is nbdl.float32 and x.grad.isfinite().all(), source
            assert results[0].dtype is wanted, source
            assert (results[0] - results[1]).abs().max() < 0.04 * results[1].abs().max() + 0.01, source


def test_regions_nest_and_belong_to_one_thread(cuda):
    x, seen = nbdl.ones(2, 2, device=cuda), []
    with nbdl.autocast("cuda"):
        assert nbdl.is_autocast_enabled() and (x @ x).dtype is nbdl.get_autocast_dtype("cuda") is nbdl.float16
        assert (x.cpu() @ x.cpu()).dtype is nbdl.float32 and (x.double() @ x.double()).dtype is nbdl.float64
        with nbdl.autocast("cuda", enabled=False):
            assert (x @ x).dtype is nbdl.float32
        with nbdl.autocast("cpu", enabled=False):
            assert (x @ x).dtype is nbdl.float16
        (other := threading.Thread(target=lambda: seen.append((x @ x).dtype))).start()
        other.join()
        with pytest.raises(RuntimeError, match="unsafe to autocast"):
            F.binary_cross_entropy(x, x)
    assert seen == [(x @ x).dtype] == [nbdl.float32]


@both
def test_cublas_gets_the_sixteen_bit_operands(machine, dtype):
    model = nn.Sequential(nn.Conv1d(2, 4, 3, padding=1), nn.ReLU(), nn.Linear(5, 3)).cuda()
    with nbdl.autocast("cuda", dtype):
        loss = model(nbdl.randn(6, 2, 5, device="cuda")).sum()
    assert {kind for kind, _ in machine.products} == {dtype._numpy.name}
    loss.backward()
    assert {kind for kind, _ in machine.products} == {dtype._numpy.name}


def test_custom_functions(cuda):
    seen = []

    class Wide(nbdl.autograd.Function):
        @staticmethod
        @nbdl.amp.custom_fwd(device_type="cuda", cast_inputs=nbdl.float32)
        def forward(ctx, x):
            return x @ x

        @staticmethod
        @nbdl.amp.custom_bwd(device_type="cuda")
        def backward(ctx, g):
            seen.append(nbdl.is_autocast_enabled())
            return g

    with nbdl.autocast("cuda"):
        out = Wide.apply(nbdl.ones(2, 2, device=cuda, requires_grad=True).half())
        out.sum().backward()
    assert out.dtype is nbdl.float32 and seen == [False]


def test_the_scaler_follows_torchs(cuda):
    def run(t, device):
        w = t.ones(3, device=device, requires_grad=True)
        optimizer, history = t.optim.SGD([w], 0.1), []
        scaler = t.amp.GradScaler(t.device(device).type, init_scale=2.0**17, growth_interval=2)
        for step in range(9):
            optimizer.zero_grad()
            scaler.scale(w.half().square().float().sum()).backward()
            if step % 2:
                scaler.unscale_(optimizer)
                t.nn.utils.clip_grad_norm_([w], 1.0)
            scaler.step(optimizer)
            scaler.update()
            scaler.load_state_dict(scaler.state_dict())
            history.append((scaler.state_dict(), pytest.approx(w.tolist(), rel=1e-3)))
        return history

    ours, theirs = run(nbdl, cuda), run(torch, "cpu")
    assert [(state, w.expected) for state, w in ours] == theirs
    assert ours[0][1] == [1, 1, 1] != ours[-1][1]


def test_the_scaler_waits_once_a_step_and_refuses_a_wrong_order(machine):
    model, scaler = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)).cuda(), nbdl.GradScaler()
    optimizer = nbdl.optim.Adam(model.parameters())
    with pytest.raises(AssertionError, match="prior to update"):
        scaler.update()
    scaler.scale(model(nbdl.ones(2, device="cuda"))).backward()
    assert machine.counted(lambda: (scaler.step(optimizer), scaler.update()))["waits"] == 1
    scaler.step(optimizer)
    for again in scaler.step, scaler.unscale_:
        with pytest.raises(RuntimeError, match="step"):
            again(optimizer)
