"""Mistakes with folders of images and with masks."""

from PIL import Image

import nbdl as torch
import nbdl.nn.functional as F
from nbdl import nn
from nbdl.utils.data import DataLoader, TensorDataset
from nbdl.vision.transforms import ToTensor
from tests.diagnose.programs import fit, mlp, table, unsound


def by_class(classes):
    x, y = table(48 * classes, classes=classes)
    order = y.argsort()
    return x[order], y[order]


def favours_the_last(model, x):
    return lambda: model(x).argmax(1).bincount().max() > 0.6 * len(x)


@unsound("one-class-batches")
def classes_in_the_folders_order():
    (x, y), model = by_class(3), mlp(6, 16, 3)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.5), []
    for inputs, labels in DataLoader(TensorDataset(x, y), 8):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs), labels)  # <- here
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, favours_the_last(model, x)


@unsound("one-class-batches")
def sorted_classes_with_a_smoothed_loss():
    (x, y), model = by_class(2), mlp(6, 16, 2)
    batches = list(DataLoader(TensorDataset(x, y), 8))

    def loss_of(inputs, labels):
        return F.cross_entropy(model(inputs), labels, label_smoothing=0.1)  # <- here

    losses = fit(model, loss_of, torch.optim.SGD(model.parameters(), lr=1), len(batches), batches)
    return losses, favours_the_last(model, x)


@unsound("one-class-batches")
def masks_through_to_tensor():
    x, model = torch.rand(4, 1, 6, 6), nn.Conv2d(1, 2, 1)
    files = [Image.fromarray((each[0] > 0.5).byte().numpy()) for each in x]
    masks = torch.cat([ToTensor()(file) for file in files]).long()
    losses = fit(model, lambda: F.cross_entropy(model(x), masks))  # <- here
    return losses, lambda: not model(x).argmax(1).any()


@unsound("unfit-target")
def cross_entropy_over_one_channel():
    x = torch.rand(4, 1, 6, 6)
    model = nn.Conv2d(1, 1, 1)  # <- here
    losses = fit(model, lambda: F.cross_entropy(model(x), (x > 0.5).float()))
    return losses, lambda: not any(losses)


@unsound("unfit-target")
def masks_of_0_and_255():
    x, model = torch.rand(4, 1, 6, 6), nn.Conv2d(1, 1, 1)
    masks = (x > 0.5) * 255.0
    losses = fit(model, lambda: F.binary_cross_entropy_with_logits(model(x), masks))  # <- here
    return losses, lambda: losses[-1] < 0
