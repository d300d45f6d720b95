"""The five failures that MXNet's users reported, and the doctor on MXNet programs."""

import json
import threading

import numpy as np
import pytest

import nbdl
import nbdl.mx as mx
from nbdl.mx import autograd, gluon, nd

both = pytest.mark.parametrize("hybrid", [False, True], ids=["eager", "hybridized"])
X, Y = nd.array(np.random.RandomState(0).randn(6, 4)), nd.array([0, 1, 2] * 2)
LOSS = gluon.loss.SoftmaxCELoss()


def network(hybrid):
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(5, "tanh", in_units=4), gluon.nn.Dense(3, in_units=5))
    net.initialize(mx.init.Xavier())
    net.hybridize(hybrid)
    return net


def lines(found):
    return [site.text.strip() for site in found.sites]


def mutual_losses(a, b):
    with autograd.record():
        one, two = a(X), b(X)
        return LOSS(one, Y) + (one - two).square().sum(1), LOSS(two, Y) + (one - two).abs().sum(1)


@both
def test_two_backward_calls_add_up_or_overwrite_with_a_finding(hybrid):
    a, b = network(hybrid), network(hybrid)
    first, second = mutual_losses(a, b)
    autograd.backward([[first], [second]])
    whole = a[0].weight.grad().asnumpy()
    mutual_losses(a, b)[1].backward()
    last = a[0].weight.grad().asnumpy()
    gluon.Trainer(b.collect_params(), "sgd", {"learning_rate": 0}).step(1)
    with nbdl.watch(quiet=True) as watch:
        first, second = mutual_losses(a, b)
        first.backward()
        second.backward()
    np.testing.assert_allclose(a[0].weight.grad().asnumpy(), last, atol=1e-5)
    (found,) = watch.findings
    assert found.kind == "overwritten-gradient" and "a[0].bias" in found.message and "'add'" in found.fix
    assert lines(found) == ["second.backward()", "first.backward()"]
    for net in (a, b):
        net.collect_params().setattr("grad_req", "add")
    with nbdl.watch(quiet=True) as watch:
        for loss in mutual_losses(a, b):
            loss.backward()
    assert watch.findings == []
    np.testing.assert_allclose(a[0].weight.grad().asnumpy(), whole, atol=1e-5)


@both
def test_a_gan_and_a_hand_written_step_overwrite_on_purpose(hybrid):
    maker, judge = network(hybrid), gluon.nn.Dense(1, in_units=3)
    judge.initialize()
    with nbdl.watch(quiet=True) as watch:
        for _ in range(5):
            for net, detached in ((judge, True), (maker, False)):
                with autograd.record():
                    loss = judge(maker(X).detach() if detached else maker(X)).square()
                loss.backward()
                for param in net.collect_params().values():
                    param.data()[:] -= 0.1 * param.grad()
    assert watch.findings == []


class Gated(gluon.HybridBlock):
    def __init__(self, sampled):
        super().__init__()
        self.gate, self.value, self.sampled = gluon.nn.Dense(6), gluon.nn.Dense(6), sampled

    def hybrid_forward(self, F, x):
        chance = F.sigmoid(self.gate(x)).reshape((0, 2, 3))
        keep = F.random.uniform_like(chance) < chance if self.sampled else chance > 0.5
        return F.batch_dot(keep, self.value(x).reshape((0, 3, 2)))


@both
@pytest.mark.parametrize("sampled", [False, True])
def test_a_mask_is_named_as_the_cut_and_is_in_the_graph(hybrid, sampled):
    net = Gated(sampled)
    net.initialize()
    net.hybridize(hybrid)
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    with nbdl.watch(quiet=True) as watch:
        for _ in range(3):
            with autograd.record():
                loss = net(X).square().mean()
            loss.backward()
            graph = nbdl.graph(loss)
            trainer.step(1)
    assert not net.gate.weight.grad().asnumpy().any() and net.value.weight.grad().asnumpy().any()
    (found,) = watch.findings
    assert found.kind == "cut-gradient" and lines(found)[0].startswith("keep =")
    names = {node["name"] for node in json.loads(graph.to_json())["graph"]["nodes"]}
    operator = "broadcast_lesser" if sampled else "_greater_scalar"
    assert {"net.gate.weight", "batch_dot", operator} <= names
    assert operator in found.message and "net.gate.weight" in found.message and operator in graph.to_svg()


def test_a_recording_is_a_symbol_too():
    weight = nd.ones((4, 2))
    weight.attach_grad()
    with autograd.record():
        out = (nd.dot(X, weight) > 0).reshape(-1).sum() * 2
        first = out[0]
    symbol = mx.sym.load_json(autograd.get_symbol(out).tojson())
    assert symbol.bind(mx.cpu(), [X, weight]).forward()[0].asscalar() == out.asscalar() > 0
    assert "_greater_scalar" in mx.viz.plot_network(autograd.get_symbol(first)).to_svg()


@both
@pytest.mark.parametrize(
    "cut",
    [
        lambda out: out.argmax(1) != Y,
        lambda out: nd.BlockGrad(out.square().sum(1)),
        lambda out: out.square().sum(1).detach(),
    ],
)
def test_a_term_that_trains_nothing_is_found(hybrid, cut):
    net = network(hybrid)
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    with nbdl.watch(quiet=True) as watch:
        for _ in range(3):
            with autograd.record():
                out = net(X)
                loss = LOSS(out, Y) + 0.1 * cut(out)
            loss.backward()
            trainer.step(6)
    (found,) = watch.findings
    assert "a term of the loss trains nothing" in found.message
    assert "lambda out" in lines(found)[0] and lines(found)[1].startswith("loss =")


def test_the_doctors_own_findings_are_in_mxnets_words():
    net = network(True)
    net.collect_params().setattr("grad_req", "add")
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    with nbdl.watch(quiet=True) as watch:
        for _ in range(8):
            with autograd.record():
                loss = LOSS(net(X).softmax(), Y)
            loss.backward()
            trainer.step(6)
    found = {each.kind: each for each in watch.findings}
    assert set(found) == {"stale-gradients", "double-activation"}
    assert "net[0]" in found["stale-gradients"].message
    assert "collect_params().zero_grad()" in found["stale-gradients"].fix


@both
def test_a_nan_in_a_loss_for_each_sample_is_traced(hybrid):
    net = network(hybrid)
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    with nbdl.watch(quiet=True) as watch:
        for step in range(12):
            with autograd.record():
                loss = (net(X).square().sum(1) + (1 if step < 9 else -99)).log()
            loss.backward()
            trainer.step(6)
    (found,) = watch.findings
    assert found.kind == "non-finite" and ".log()" in lines(found)[0]


class Passing(gluon.HybridBlock):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def hybrid_forward(self, F, x, state):
        return self.inner(x, state) if isinstance(self.inner, Passing) else (self.inner(x), state)


@both
def test_an_input_that_comes_back_unchanged(hybrid):
    net = Passing(Passing(network(False)))
    net.hybridize(hybrid, static_alloc=True)
    for _ in range(3):
        with autograd.record():
            out, state = net(X, Y)
        out.backward()
        assert net.inner.inner[1].bias.grad().asnumpy().tolist() == [6, 6, 6]
    with pytest.raises(mx.MXNetError, match=r"nothing was recorded.*came back unchanged"):
        state.backward()


@both
def test_backward_says_what_is_missing(hybrid):
    net = network(hybrid)
    with pytest.raises(mx.MXNetError, match=r"(?s)nothing was recorded.*fix: .*autograd.record"):
        net(X).backward()
    with autograd.record():
        out = net(X)
        out.backward()
        late = out * 2
    with pytest.raises(mx.MXNetError, match=r"(?s)late = out.*out.backward\(\).*retain_graph"):
        late.backward()
    net.collect_params().setattr("grad_req", "null")
    with autograd.record():
        out = net(X)
    with pytest.raises(mx.MXNetError, match=r"(?s)was recorded, but nothing.*attach_grad"):
        out.backward()


def test_a_symbol_that_is_used_many_times_over():
    total = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="fc")
    for _ in range(60):  # 2**60 paths
        total = (total + total) * 0.5
    module = mx.mod.Module(mx.sym.MakeLoss(total + mx.sym.BlockGrad(total)), label_names=None)
    module.bind([("data", X.shape)])
    module.init_params()
    module.init_optimizer(optimizer="adam")
    module.forward_backward(mx.io.DataBatch([X]))
    module.update()
    assert module.get_params()[0]["fc_bias"].asscalar() == pytest.approx(-0.01)


def replace(op, grads, good):
    grads[0] = good


FAULTS = {
    "ZeroDivisionError": lambda op, grads, good: 1 / 0,
    r"expected shape \(6, 3\), got \(6, 2\)": lambda op, grads, good: op.assign(
        grads[0], "write", good[:, :2]
    ),
    "expected an NDArray": lambda op, grads, good: op.assign(grads[0], "write", None),
    "float32, got int32": lambda op, grads, good: op.assign(grads[0], "write", good.astype("int32")),
    "returned NDArray": lambda op, grads, good: good,
    "replaced an item": replace,
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_custom_backward_that_fails_raises_there(cause):
    class Faulty(mx.operator.CustomOp):
        calls = 0

        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0])

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.calls += 1
            if self.calls == 4:
                return FAULTS[cause](self, in_grad, out_grad[0])
            self.assign(in_grad[0], req[0], out_grad[0])

    @mx.operator.register("faulty")
    class Prop(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Faulty()

    net = mx.sym.Custom(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3), op_type="faulty", name="odd")
    module, measured = mx.mod.Module(mx.sym.SoftmaxOutput(net, name="softmax")), []
    with pytest.raises(
        mx.MXNetError, match=f"backward of custom operator 'odd' \\(faulty\\).*{cause}"
    ) as caught:
        module.fit(mx.io.NDArrayIter(X, Y, 6), num_epoch=9, eval_metric=lambda *_: measured.append(1) or 0)
    assert len(measured) == 3
    assert any(line.startswith("net = mx.sym.Custom") for line in lines(caught.value))
    if "failed with" in str(caught.value):
        assert "lambda op, grads" in lines(caught.value)[0] and caught.value.__cause__.__traceback__


# ---- a step's ops wait for its end


def train(hybrid, between=lambda net, loss: None, rows=lambda step: 6, steps=8):
    mx.random.seed(1)
    net = network(hybrid)
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.05})
    for step in range(steps):
        with autograd.record():
            loss = LOSS(net(X.tile((9, 1))[: rows(step)]), Y.tile(9)[: rows(step)])
        loss.backward()
        between(net, loss)
        trainer.step(6)
    return net


def in_a_thread(net, loss):
    seen = []
    thread = threading.Thread(target=lambda: seen.append(loss.sum().asscalar()))
    thread.start()
    thread.join()
    assert seen[0] > 0


def under_another_recorder(net, loss):
    with nbdl.hybrid():
        net[0].weight.grad()[:] *= loss.mean()


@pytest.mark.parametrize(
    "between",
    [
        lambda net, loss: loss.asnumpy(),
        lambda net, loss: gluon.utils.clip_global_norm(
            [p.grad() for p in net.collect_params().values()], 0.1
        ),
        lambda net, loss: net[0].bias.set_data(nd.array(net[0].bias.grad())),
        in_a_thread,
        under_another_recorder,
    ],
)
def test_whatever_comes_before_the_step_sees_the_values(between):
    eager, hybridized = (train(hybrid, between)[0].weight.data().asnumpy() for hybrid in (False, True))
    np.testing.assert_allclose(hybridized, eager, atol=1e-5)


def test_a_whole_step_is_one_program_until_steps_stop_repeating():
    (program,) = nbdl.explain(train(True)).programs
    assert any("Adam" in kernel.ops for kernel in program.kernels)
    net = train(True, rows=lambda step: step + 1, steps=20)
    with autograd.record():
        assert hasattr(net(X)._tensor._data, "array")
