import numpy as np
import pytest

import nbdl.mx as mx
from nbdl.mx import gluon, nd


def trained(contexts, hybrid):
    mx.random.seed(0)
    x, y = nd.random.randn(8, 1, 4, 4), nd.arange(8) % 3
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv2D(2, 3, activation="relu"), gluon.nn.BatchNorm(), gluon.nn.Dense(3))
    net.initialize(ctx=contexts)
    net.hybridize(hybrid)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9})
    for _ in range(1 if hybrid else 3):
        parts = zip(*(gluon.utils.split_and_load(each, contexts) for each in (x, y)), strict=True)
        with mx.autograd.record():
            losses = [gluon.loss.SoftmaxCELoss()(net(inputs), labels) for inputs, labels in parts]
        mx.autograd.backward(losses)
        trainer.step(8)
    return net[2].weight.data(contexts[-1])


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("count", [1, 2])
def test_gluon_trains_on_gpus_as_on_cpus(machine, own_kernels, count, hybrid):
    got, wanted = (trained([kind(i) for i in range(count)], hybrid) for kind in (mx.gpu, mx.cpu))
    assert (got.context, str(got._tensor.device)) == (mx.gpu(count - 1), f"cuda:{count - 1}")
    np.testing.assert_allclose(got.asnumpy(), wanted.asnumpy(), atol=1e-5)
