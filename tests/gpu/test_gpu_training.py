"""Whole training steps on a GPU, beside the CPU's."""

import nbdl
import nbdl.nn.functional as F
from nbdl import nn


def trained(device):
    nbdl.manual_seed(0)
    layers = [nn.Conv2d(1, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64, 10)).to(device)
    optimizer = nbdl.optim.Adam(model.parameters(), 1e-2)
    x, y = nbdl.randn(8, 1, 8, 8).to(device), nbdl.randint(10, (8,)).to(device)
    for _ in range(3):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    return list(model.state_dict().values())


def test_a_small_network_trains_as_on_the_cpu(cuda):
    for got, want in zip(trained(cuda), trained("cpu"), strict=True):
        assert got.device == cuda
        nbdl.testing.assert_close(got.cpu(), want, rtol=1e-4, atol=1e-4)
