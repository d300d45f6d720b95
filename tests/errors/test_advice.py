"""Everyday mistakes raise the type that PyTorch raises, with a fix that is about the program at hand."""

import numpy as np
import pytest
import torch

import nbdl

CASES = [
    ("nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(7, 2))(R(4, 6))", "[0] with out_features=7"),
    ("nn.Sequential(nn.Conv1d(1, 8, 1), nn.Conv1d(7, 2, 1))(R(4, 1, 6))", "[0] with out_channels=7"),
    ("nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(6))(R(4, 6))", "for 8 channels, or make"),
    ("nn.Sequential(nn.Embedding(5, 6), nn.LayerNorm(8))(L(2, 3))", "with embedding_dim=8"),
    ("nn.Sequential(nn.Embedding(5, 6), nn.GRU(4, 4))(L(2, 3))", "with embedding_dim=4"),
    ("nn.Sequential(nn.Embedding(5, 6), nn.TransformerEncoderLayer(8, 2, 8))(L(2, 3))", "embedding_dim=8"),
    ("nn.Conv2d(1, 4, 3)(R(5, 64))", "x.view(-1, 1, 8, 8)"),
    ("nn.BatchNorm1d(6)(R(4, 6, 3, 3))", "BatchNorm2d"),
    ("nn.InstanceNorm2d(6, affine=True)(R(4, 8, 3, 3))", "num_features=8"),
    ("nn.Sequential(nn.Conv2d(3, 6, 1), nn.BatchNorm2d(6))(R(3, 4, 4))", "x.unsqueeze(0)"),
    ("F.cross_entropy(R(2, 4, 5, 5), L(2, 1, 5, 5))", "target.squeeze(1)"),
    ("F.cross_entropy(R(2, 4, 5, 5), L(2, 5, 5, 3))", "colours to class numbers"),
    ("F.cross_entropy(R(2, 4, 5, 5), L(2, 9, 9))", "resize the masks to (5, 5)"),
    ("F.cross_entropy(R(1, 3, 1, 3), T.tensor([[[0, 127, 254]]]))", "grey levels"),
    ("F.binary_cross_entropy_with_logits(R(2, 1, 5, 5), R(2, 5, 5))", "target.unsqueeze(1)"),
    ("nn.GroupNorm(4, 6)", "divides 6"),
    ("nn.LSTM(3, 4, 2)(R(5, 2, 3), (R(1, 2, 4), R(1, 2, 4)))", "has 2 states"),
    ("nn.GRU(3, 4)(R(5, 2, 3), R(1, 5, 4))", "make the layer with batch_first=True"),
    ("nn.GRU(3, 4, batch_first=True)(R(5, 2, 3), R(5, 1, 4))", "batch second"),
    ("nn.GRU(3, 4)(R(5, 3), R(1, 5, 4))", "both, or neither"),
    ("nn.GRU(3, 4)(R(5, 3, 3, 3))", "x.flatten(2)"),
    ("nn.GRUCell(3, 4)(R(5, 3), R(4, 4))", "for this batch"),
    ("nn.Sequential(nn.LSTM(3, 4), nn.Linear(4, 2))(R(5, 2, 3))", "`out, _ = ...`"),
    ("nn.Linear(3, 2)([R(4, 3), L(4)])", "`x, y = batch`"),
    ("nn.Linear(3, 2)(None)", "no `return`"),
    ("nn.Linear(3, 2)(R(4, 3).max(1))", ".values"),
    ("nn.Linear(3, 2)(T.from_numpy(np.ones((4, 3))))", "add .float()"),
    ("nn.Linear(6 / 2, 2)", "divide with //"),
    ("nn.Sequential(nn.Linear(3, 2), nn.ReLU)", "ReLU()"),
    ("nn.CrossEntropyLoss(R(4, 3), L(4))", "CrossEntropyLoss()(output, target)"),
    ("T.cat([R(2, 3), R(2, 4)])", "along dim=1"),
    ("T.cat([R(2, 3), R(2)], 1)", "shape (2,) its missing dimension"),
    ("T.cat([R(2, 4, 7, 7), R(2, 4, 6, 6)], 1)", "the smaller to (7, 7)"),
    ("nn.Conv2d(6, 4, 3, groups=4)", "a divisor of 2"),
    ("T.distributions.Normal(R(4), -R(4).abs())", "softplus"),
    ("T.stack([R(2), R(3)])", "pad_sequence"),
    ("R(4, 4, 3, 3).view(-1, 32)", "each sample has 36 elements"),
    ("R(4, 4, 3, 3).view(8, 36)", "x.size(0) for 8"),
    ("R(4, 3) + R(4)", "[:, None]"),
    ("R(2, 3, 5, 5) * R(3)", "[:, None, None]"),
    ("R(4, 3)[T.tensor([1, 4])]", "subtract 1"),
    ("f'{R(4):.2f}'", "item()"),
    ("F.cross_entropy(R(4, 5, 3), L(4, 5))", "input.movedim(-1, 1)"),
    ("F.cross_entropy(R(20, 3), L(4, 5))", "target.reshape(-1)"),
    ("F.cross_entropy(R(8, 3), L(4))", "flatten(1)"),
    ("F.cross_entropy(R(4, 3), L(4, 3))", "target.argmax(1)"),
    ("F.cross_entropy(L(4), R(4, 3))", "swap the arguments"),
    ("F.cross_entropy(R(4, 3).argmax(1), L(4))", "scores themselves"),
    ("F.cross_entropy(R(4, 3), L(4) + 255)", "ignore_index=255"),
    ("F.cross_entropy(R(4, 3), ('a', 'b'))", "number the names"),
    ("F.binary_cross_entropy_with_logits(R(4, 2), R(4))", "use cross_entropy"),
    ("F.binary_cross_entropy(R(4) * np.nan, R(4).sigmoid())", "first NaN"),
    ("y = W.exp(); y.mul_(2); y.sum().backward()", "mul() in place of mul_()"),
    ("y = W.exp(); y[0] = 1; y.sum().backward()", "`y = y.clone()`"),
    ("y = W.exp(); F.relu(y, inplace=True); y.sum().backward()", "remove inplace=True"),
    ("(W.data * 2).sum().backward()", "remove .data"),
    ("(R(3) - W.detach()).sum().backward()", "use that tensor as it is"),
    ("T.from_numpy(W.detach().numpy()).sum().backward()", "on tensors all the way"),
    ("T.tensor(W.sum().item()).backward()", "item() only for printing"),
    ("(W > 0).float().mean().backward()", "the values before that op"),
    ("(R(2, 3) @ R(3)).sum().backward()", "requires_grad=True"),
    ("T.optim.SGD([M.parameters(), M.parameters()], lr=0.1)", "[*a.parameters(), *b.parameters()]"),
    ("T.optim.Adam(M.parameters(), lr='1e-3')", "float()"),
    ("M.load_state_dict({'module.' + k: v for k, v in M.state_dict().items()})", "removeprefix('module.')"),
    ("nn.ModuleDict({'net': M}).load_state_dict(M.state_dict())", "'net.' + k"),
    ("M.load_state_dict({'model': M.state_dict(), 'epoch': 3})", "checkpoint['model']"),
    ("M.load_state_dict('model.pt')", "nbdl.load(path)"),
]


def raised_by(library, code, path):
    names = {"T": library, "np": np, "nn": library.nn, "F": library.nn.functional, "R": library.randn}
    names |= {"W": library.ones(3, requires_grad=True), "M": library.nn.Linear(2, 2)}
    names["L"] = lambda *shape: library.zeros(shape, dtype=library.long)
    with pytest.raises(Exception) as caught:
        exec(compile(code, str(path), "exec"), names)
    return caught.value


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("code", "advice"), CASES)
def test_advice(code, advice, tmp_path):
    (path := tmp_path / "case.py").write_text(code.replace("; ", "\n") + "\n")
    ours, theirs = (raised_by(library, path.read_text(), path) for library in (nbdl, torch))
    assert advice in ours.fix and f"fix: {ours.fix}" in str(ours)
    assert isinstance(theirs, type(ours))
