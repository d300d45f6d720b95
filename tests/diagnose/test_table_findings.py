"""What findings say about a table of data."""

import nbdl as torch
import nbdl.nn.functional as F
from nbdl.diagnose import watching
from tests.diagnose.programs import curve, fit, mlp


def findings_for(change):
    torch.manual_seed(0)
    (x, target), model = curve(), mlp(6, 16, 1)
    change(x, target)
    with torch.watch(quiet=True) as watch:
        fit(model, lambda: F.mse_loss(model(x), target), steps=6)
    return watch.findings


def test_a_large_column_is_named():
    first = findings_for(lambda x, _: x[:, 3].fill_(2000))[0]
    assert first.kind == "unscaled-input" and "column 3 is about 2e+03" in first.evidence


def test_a_column_of_nan_is_named():
    (found,) = findings_for(lambda x, _: x[:, 2].fill_(torch.nan))
    assert "every row has NaN in column 2" in found.evidence and "constant" in found.fix


def test_an_infinite_target_is_not_taken_for_a_mask():
    (found,) = findings_for(lambda _, target: target[5].fill_(-torch.inf))
    assert "holds infinity" in found.message and "log of 0" in found.fix


def test_a_loss_that_diverges_on_raw_prices_blames_their_scale():
    first = findings_for(lambda _, target: target.add_(3).mul_(1e5))[0]
    assert first.kind == "diverging-loss" and first.fix.startswith("scale the targets")


def test_a_spoilt_model_is_not_reported_again_in_a_cell_that_uses_another():
    (x, target), spoilt, other = curve(), mlp(6, 1), mlp(6, 1)
    with torch.watch(quiet=True) as watch:
        fit(spoilt, lambda: F.mse_loss(spoilt(x), target * torch.nan), steps=3)
        watching.cell_ended(None)
        before = list(watch.findings)
        watching.cell_started()
        other(x)
    assert len(before) == 1 and list(watch.findings) == before
