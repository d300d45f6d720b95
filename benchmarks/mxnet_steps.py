"""Times a Gluon training step beside the same model in nbdl's own API, and beside real MXNet.

    python -m benchmarks.mxnet_steps [--mxnet PYTHON] [--seconds 2] [mlp cnn]

PYTHON is an interpreter that has MXNet 1.9.1 (see tests/mx/recording.py), and it runs this file too.
"""

import argparse
import contextlib
import os
import random
import subprocess
import sys
import time
from statistics import median

import numpy as np

BATCHES = {"mlp": (128, 784), "cnn": (64, 1, 28, 28)}
RATE = 1e-6
TURN = 0.1
OURS = ("gluon", "hybridize", "gluon in hybrid()", "compile")


def data(model):
    rng = np.random.RandomState(0)
    return rng.randn(*BATCHES[model]).astype("float32"), rng.randint(0, 10, BATCHES[model][0])


def weights(shapes):
    rng = np.random.RandomState(1)
    return [
        (rng.uniform(-1, 1, shape) / np.prod(shape[1:] or shape) ** 0.5).astype("float32") for shape in shapes
    ]


def gluon_step(mx, model, **flags):
    nn, net = mx.gluon.nn, mx.gluon.nn.HybridSequential()
    if model == "mlp":
        net.add(nn.Dense(256, "relu"))
    else:
        for channels in (32, 64):
            net.add(nn.Conv2D(channels, 3, activation="relu"), nn.MaxPool2D())
    net.add(nn.Dense(128, "relu"), nn.Dense(10))
    x, y = map(mx.nd.array, data(model))
    net.initialize()
    net(x)
    params = list(net.collect_params().values())
    for param, values in zip(params, weights([each.shape for each in params])):
        param.set_data(mx.nd.array(values))
    net.hybridize(**flags)
    trainer, criterion = (
        mx.gluon.Trainer(params, "adam", {"learning_rate": RATE}),
        mx.gluon.loss.SoftmaxCELoss(),
    )

    def step():
        with mx.autograd.record():
            loss = criterion(net(x), y)
        loss.backward()
        trainer.step(len(x))
        return loss

    def finish(loss):
        mx.nd.waitall()
        return loss.asnumpy().mean()

    return step, finish


def own_step(nbdl, model, whole):
    nn = nbdl.nn
    layers = [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128)]
    if model == "cnn":
        stages = [[nn.Conv2d(*sizes, 3), nn.ReLU(), nn.MaxPool2d(2)] for sizes in ((1, 32), (32, 64))]
        layers = [*stages[0], *stages[1], nn.Flatten(), nn.Linear(1600, 128)]
    net = nn.Sequential(*layers, nn.ReLU(), nn.Linear(128, 10))
    for param, values in zip(net.parameters(), weights([each.shape for each in net.parameters()])):
        param.detach().copy_(nbdl.tensor(values))
    x, y = map(nbdl.tensor, data(model))
    optimizer = nbdl.optim.Adam(net.parameters(), RATE)
    net.hybridize(not whole)

    def step():
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(net(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return nbdl.compile(step) if whole else step, lambda loss: loss.item()


def serve(contender, model):
    """Print the tenth step's loss, and then for each line that arrives the seconds of a step in one turn."""
    block = contextlib.nullcontext()
    if contender == "mxnet":
        import mxnet

        step, finish = gluon_step(mxnet, model, static_alloc=True, static_shape=True)
    else:
        import nbdl.mx

        gluon = contender.startswith("gluon")
        step, finish = gluon_step(nbdl.mx, model) if gluon else own_step(nbdl, model, contender == "compile")
        block = nbdl.hybrid() if contender.endswith("hybrid()") else block

    def run(count):
        began = time.perf_counter()
        for _ in range(count):
            loss = step()
        return finish(loss), (time.perf_counter() - began) / count

    with block:
        loss = run(10)[0]
        count = max(3, int(TURN / min(run(5)[1] for _ in range(3))))
        print(loss, flush=True)
        for _ in sys.stdin:
            print(run(count)[1], flush=True)


def race(model, interpreters, seconds):
    workers, losses = {}, {}
    with contextlib.ExitStack() as stack:
        for name, python in interpreters.items():
            command = [python, os.path.abspath(__file__), "--serve", name, model]
            worker = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
            )
            workers[name] = stack.enter_context(worker)
            losses[name] = float(worker.stdout.readline())
        assert np.allclose(list(losses.values()), losses["compile"], rtol=1e-4), losses
        times, order = {name: [] for name in workers}, random.Random(0)
        for _ in range(max(3, round(seconds / TURN))):
            for name in order.sample(list(workers), len(workers)):
                time.sleep(0.03)  # until the last contender's threads have stopped spinning
                print(file=workers[name].stdin)
                times[name].append(float(workers[name].stdout.readline()))
    print(model, *(f"{name} {median(each) * 1e3:.3g} ms" for name, each in times.items()), sep=" | ")
    for ours, other in (OURS[:2], OURS[::3], OURS[2:], ("gluon", "mxnet")):
        if other in times:
            ratio = median(a / b for a, b in zip(times[ours], times[other]))
            print(f"  {ours} takes {ratio:.2f} of {other}'s time")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(BATCHES))
    parser.add_argument("--mxnet", metavar="PYTHON", help="an interpreter that has MXNet")
    parser.add_argument("--seconds", type=float, default=2, help="for each contender and model")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve, options.models[0])
    interpreters = dict.fromkeys(OURS, sys.executable)
    if options.mxnet:
        interpreters["mxnet"] = options.mxnet
    for model in options.models:
        race(model, interpreters, options.seconds)


if __name__ == "__main__":
    main()
