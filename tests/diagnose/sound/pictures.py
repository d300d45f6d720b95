"""Image programs whose batches often hold one class, for good reasons."""

import nbdl as torch
import nbdl.nn.functional as F
from nbdl import nn
from tests.diagnose.programs import fit, mlp, sound, split, table


@sound
def a_rare_class():
    (x, _), model = table(320), mlp(6, 16, 2)
    return fit(model, lambda x, y: F.cross_entropy(model(x), y), None, 40, split(8, x, (x[:, 0] > 2).long()))


@sound
def slices_that_are_mostly_background():
    x, model = torch.rand(24, 1, 6, 6), nn.Conv2d(1, 2, 1)
    masks = ((x[:, 0] > 0.5) & (torch.arange(24) > 19)[:, None, None]).long()
    return fit(model, lambda x, y: F.cross_entropy(model(x), y), batches=split(2, x, masks))


@sound
def real_and_fake_batches_in_turn():
    model, real, fake = mlp(6, 16, 2), torch.randn(8, 6) + 1, torch.randn(8, 6) - 1
    batches = [(real, torch.ones(8).long()), (fake, torch.zeros(8).long())]
    return fit(model, lambda x, y: F.cross_entropy(model(x), y), batches=batches)


@sound
def images_pushed_towards_each_class_in_turn():
    model, losses = mlp(6, 16, 3).requires_grad_(False), []
    for label in range(2):
        x, wanted = torch.randn(8, 6, requires_grad=True), torch.full((8,), label)
        optimizer = torch.optim.Adam([x], lr=0.1)
        losses += fit(None, lambda x, y: F.cross_entropy(model(x), y), optimizer, 6, [(x, wanted)])
    return losses
