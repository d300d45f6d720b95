"""Networks that go between nbdl and real MXNet as files. MXNet 1.9.1 on Python 3.8 runs this file too.

PYTHON -m tests.mx.exchanging write FOLDER    saves each network, with what it gives
PYTHON -m tests.mx.exchanging check FOLDER    loads each in every way, and compares
"""

import os
import sys

import numpy as np

from tests.mx.programs import draw, fill


def images(mx):
    nn, net = mx.gluon.nn, mx.gluon.nn.HybridSequential()
    with net.name_scope():
        net.add(
            nn.Conv2D(2, 3, padding=1), nn.BatchNorm(), nn.PReLU(), nn.MaxPool2D(), nn.Conv2DTranspose(2, 2)
        )
        net.add(nn.HybridLambda(lambda F, x: F.concat(1 - x, x.clip(0, 1) ** 2).reshape((0, -3, 0))))
        net.add(nn.Dropout(0.5), nn.GlobalAvgPool1D(), nn.Dense(2, "softrelu"))
    return net, draw(mx, 0, 2, 1, 4, 4)


def sequences(mx):
    nn, net = mx.gluon.nn, mx.gluon.nn.HybridSequential()
    with net.name_scope():
        net.add(nn.Embedding(5, 2), mx.gluon.rnn.LSTM(2, layout="NTC", bidirectional=True), nn.LayerNorm())
    return net, mx.nd.array([[0, 4, 2], [1, 1, 3]])


def write(mx, folder):
    for build in (images, sequences):
        (net, x), path = build(mx), os.path.join(folder, build.__name__)
        net.initialize()
        net(x)
        fill(mx, net)
        net.hybridize()
        mx.nd.save(path + ".results", [net(x), x.astype("int64"), x.astype("float16"), x.astype("uint8")])
        net.export(path)
        net.save_parameters(path + ".params")


def check(mx, folder):
    for build in (images, sequences):
        (net, x), path = build(mx), os.path.join(folder, build.__name__)
        wanted, *others = mx.nd.load(path + ".results")
        assert [each.dtype for each in others] == [np.int64, np.float16, np.uint8]
        np.testing.assert_array_equal(others[0].asnumpy(), x.asnumpy().astype(int))
        net.load_parameters(path + ".params")
        imported = mx.gluon.SymbolBlock.imports(path + "-symbol.json", "data", path + "-0000.params")
        module = mx.mod.Module.load(path, 0, label_names=None)
        module.bind([("data", x.shape)], for_training=False)
        module.forward(mx.io.DataBatch([x]))
        for got in (net(x), imported(x), module.get_outputs()[0]):
            np.testing.assert_allclose(got.asnumpy(), wanted.asnumpy(), rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    import mxnet

    {"write": write, "check": check}[sys.argv[1]](mxnet, sys.argv[2])
