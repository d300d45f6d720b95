"""What some of the samples were made from. The tests make the same again, and compare."""

import collections
import datetime
import random
from pathlib import Path

import numpy as np

import nbdl
from nbdl import nn, optim
from nbdl.optim import lr_scheduler as lr

OPTIMIZERS = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "RAdam",
    "RMSprop",
    "Rprop",
    "LBFGS",
]
SCHEDULERS = {
    "ChainedScheduler": lambda o: lr.ChainedScheduler([lr.StepLR(o, 2), lr.ExponentialLR(o, 0.9)]),
    "ConstantLR": lambda o: lr.ConstantLR(o, 0.5, 4),
    "CosineAnnealingLR": lambda o: lr.CosineAnnealingLR(o, 8),
    "CosineAnnealingWarmRestarts": lambda o: lr.CosineAnnealingWarmRestarts(o, 2, 2),
    "CyclicLR": lambda o: lr.CyclicLR(o, 0.01, 0.1, 2, mode="triangular2"),
    "ExponentialLR": lambda o: lr.ExponentialLR(o, 0.9),
    "LambdaLR": lambda o: lr.LambdaLR(o, lambda epoch: 1 / (1 + epoch)),
    "LinearLR": lambda o: lr.LinearLR(o),
    "MultiStepLR": lambda o: lr.MultiStepLR(o, [2, 4]),
    "MultiplicativeLR": lambda o: lr.MultiplicativeLR(o, lambda epoch: 1 - epoch / 10),
    "OneCycleLR": lambda o: lr.OneCycleLR(o, 0.1, 10),
    "PolynomialLR": lambda o: lr.PolynomialLR(o, 8, 2),
    "ReduceLROnPlateau": lambda o: lr.ReduceLROnPlateau(o, "max", patience=1),
    "SequentialLR": lambda o: lr.SequentialLR(o, [lr.LinearLR(o), lr.StepLR(o, 1)], [4]),
    "StepLR": lambda o: lr.StepLR(o, 2),
}


class Training:
    """With the optimizer of this name, or the scheduler."""

    def __init__(self, name):
        self.weight = nn.Parameter(nbdl.tensor([1.0, -2.0], dtype=nbdl.float64))
        kind = name if name in OPTIMIZERS else "SGD"
        more = {"SGD": {"momentum": 0.9}, "LBFGS": {"max_iter": 2}}.get(kind, {})
        self.optimizer = getattr(optim, kind)([self.weight], lr=0.01, **more)
        self.scheduler = SCHEDULERS.get(name, SCHEDULERS["ConstantLR"])(self.optimizer)

    def loss(self):
        self.optimizer.zero_grad()
        (loss := (self.weight**4).sum()).backward()
        return loss

    def three_steps(self):
        for _ in range(3):
            loss = self.optimizer.step(self.loss)
            self.scheduler.step(*[loss.item()] * isinstance(self.scheduler, lr.ReduceLROnPlateau))
        return self.weight.tolist()


def values():
    """One of each small value."""
    return [
        *(
            1j,
            b"a",
            bytearray(b"b"),
            (1,),
            frozenset([1]),
            collections.deque([1], 2),
            range(1, 9, 2),
            slice(2),
        ),
        *(Path("a/b"), datetime.datetime(2020, 1, 2, 3), datetime.date(2020, 1, 2), datetime.timedelta(1, 2)),
        *(-nbdl.inf, nbdl.Size([1]), nbdl.int8, nbdl.device("cuda:1"), nbdl.channels_last, np.dtype(">f2")),
        *(
            collections.defaultdict(list, a=[1]),
            np.datetime64("2020-01-02"),
            np.array(["ab"]),
            nn.functional.relu,
        ),
    ]


def generators():
    numpy = [np.random.Generator(kind(1)) for kind in (np.random.PCG64, np.random.Philox, np.random.SFC64)]
    return [nbdl.Generator().manual_seed(1), random.Random(1), np.random.RandomState(1), *numpy]


def layers():
    """Each takes an input of shape (2, 2, 2)."""
    return [
        *(nn.Conv1d(2, 1, 2), nn.BatchNorm1d(2), nn.LayerNorm(2), nn.LSTM(2, 1), nn.PReLU(), nn.MaxPool1d(2)),
        nn.TransformerEncoderLayer(2, 1, 2),
    ]


def output_of(layer):
    output = layer.eval()(nbdl.arange(8.0).reshape(2, 2, 2))
    return (output[0] if isinstance(output, tuple) else output).flatten().tolist()


def run(folder, stop=None):
    model, history = nn.Linear(1, 1), []
    state = {"model": model, "history": history}
    run = nbdl.Run(folder, state, save_steps=1, progress=False)
    for _ in run.epochs(2):
        for _ in run.steps(2):
            if run.step == stop:
                return history
            run.log(loss=run.step / 2, odd=[nbdl.nan, "é"])
        history.append(run.mean("loss"))
    return history
