"""nbdl.mx gives what MXNet 1.9.1 gave (see recording.py)."""

import json

import numpy as np
import pytest

import nbdl.mx as mx
from nbdl.mx._ops import OPERATORS
from tests.mx import operators, programs
from tests.mx.recording import RECORD, differences, digest, result_of

RECORDED = json.loads(RECORD.read_text())


@pytest.mark.parametrize("name", [*operators.CASES, *programs.CASES])
def test_a_case_gives_mxnets_result(name):
    assert differences(result_of(mx, name), RECORDED[name]) == []


def test_every_operator_and_layer_is_recorded():
    covered = {OPERATORS[name].name for name, _, _ in operators.CALLS}
    drawing = ("_random", "_sample", "_shuffle", "Custom")
    assert {op.name for op in OPERATORS.values() if not op.name.startswith(drawing)} <= covered
    source = RECORD.with_name("programs.py").read_text() + " ".join(programs.CASES)
    bases = {"Block", "SymbolBlock", "Lambda", "RecurrentCell", "HybridRecurrentCell", "ModifierCell", "Loss"}
    bases |= {"SigmoidBinaryCrossEntropyLoss", "SoftmaxCrossEntropyLoss"}  # under their short names
    offered = {*mx.gluon.nn.__all__, *mx.gluon.rnn.__all__, *mx.gluon.loss.__all__} - bases
    assert [name for name in offered if name not in source] == []


def test_every_operator_survives_json_and_runs_in_an_executor():
    for label, (name, inputs, attrs) in operators.CASES.items():
        symbol = mx.sym.load_json(operators.as_symbol(mx, name, inputs, attrs).tojson())
        arrays = {f"x{i}": mx.nd.array(each, dtype=each.dtype) for i, each in enumerate(inputs)}
        outputs = symbol.bind(mx.cpu(), arrays, aux_states=arrays).forward(is_train=True)
        assert differences(digest(outputs), RECORDED[label][0][: len(outputs)]) == [], label


@pytest.mark.filterwarnings("error::nbdl.FallbackWarning")
@pytest.mark.parametrize("name", list(programs.LAYERS)[::2])
def test_a_hybridized_layer_gives_it_too(name):
    assert differences(result_of(mx, name, hybrid=True), RECORDED[name]) == []


@pytest.mark.parametrize(
    ("name", "settings", "mean", "variance"),
    [
        ("uniform", (1, 3), 2, 1 / 3),
        ("normal", (1, 2), 1, 4),
        ("gamma", (3, 2), 6, 12),
        ("exponential", (2,), 2, 4),
        ("poisson", (3,), 3, 3),
        ("negative_binomial", (4, 0.5), 4, 8),
        ("generalized_negative_binomial", (2, 0.5), 2, 4),
    ],
)
def test_draws_have_their_moments_and_repeat(name, settings, mean, variance):
    draw = getattr(mx.nd.random, name)
    plain = draw(*settings, 20_000).asnumpy()
    by_arrays = draw(*[mx.nd.array([each]) for each in settings], shape=20_000).asnumpy()
    assert (plain.shape, by_arrays.shape, plain.dtype) == ((20_000,), (1, 20_000), np.float32)
    for values in (plain, by_arrays):
        assert (values.mean(), values.var()) == pytest.approx((mean, variance), rel=0.1)
    mx.random.seed(0)
    assert (draw(*settings, 20_000).asnumpy() == plain).all()


def test_draws_of_whole_numbers():
    drawn, logs = mx.nd.random.multinomial(mx.nd.array([[0, 1], [0.25, 0.75]]), 2000, get_prob=True)
    assert drawn.dtype == np.int32 and drawn.asnumpy().mean(1) == pytest.approx([1, 0.75], abs=0.04)
    assert np.unique(logs[1].exp().asnumpy()) == pytest.approx([0.25, 0.75])
    assert set(mx.nd.random.randint(2, 5, 100).asnumpy()) == {2, 3, 4}
    shuffled = mx.nd.random.shuffle(mx.nd.arange(30)).asnumpy().tolist()
    assert shuffled != sorted(shuffled) == list(range(30))


def test_dropout_follows_the_mode_and_shares_its_mask_along_axes():
    x, layer = mx.nd.ones((50, 40)), mx.gluon.nn.Dropout(0.5, axes=(1,))
    assert layer(x).asnumpy().min() == 1
    with mx.autograd.train_mode():
        dropped = layer(x).asnumpy()
    assert set(dropped.mean(1)) == {0, 2}


@pytest.mark.parametrize(
    ("init", "spread"),
    [
        (mx.init.Uniform(0.3), 0.3 / 3**0.5),
        (mx.init.Xavier(), 0.1),
        (mx.init.MSRAPrelu("in", 0), (2 / 150) ** 0.5),
    ],
)
def test_random_initializers_have_their_spread(init, spread):
    weight = mx.nd.zeros((50, 150))
    init(mx.init.InitDesc("a_weight"), weight)
    assert weight.asnumpy().std() == pytest.approx(spread, rel=0.04)
