"""`nbdl.why` answers for any tensor, and says more of a watched step."""

import pytest

import nbdl
from nbdl import nn


@pytest.fixture
def model():
    nbdl.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))


def lines(explanation):
    return [site.text.strip() for site in explanation.sites]


def test_a_result_names_its_lines_and_its_parameters(model):
    hidden = model(nbdl.ones(2, 4))
    loss = hidden.square().mean()
    said = nbdl.why(loss)
    assert lines(said) == ["loss = hidden.square().mean()", "hidden = model(nbdl.ones(2, 4))"]
    assert "loss: (), float32" in said.text and "model[2].weight" in said.text and "retain_grad" in said.text


@pytest.mark.parametrize(
    ("cut", "words"),
    [
        (lambda h: h.detach() * 2, "by detach"),
        (lambda h: (h > 0).float(), "by gt"),
        (lambda h: h.argmax(1), "by argmax"),
        (nbdl.no_grad()(lambda h: h + 1), "no_grad()"),
        (lambda h: nbdl.ones(2), "nothing that it comes from"),
    ],
)
def test_a_tensor_outside_the_graph_says_how_it_got_there(model, cut, words):
    assert words in str(nbdl.why(cut(model(nbdl.ones(2, 4)))))


def test_a_parameter_through_its_life(model):
    weight = model[0].weight
    assert "no backward pass has reached it" in (said := str(nbdl.why(weight))) and "no optimizer" in said
    optimizer = nbdl.optim.SGD(model.parameters(), lr=0.1)
    with nbdl.watch():
        model(nbdl.ones(2, 4)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    said = str(nbdl.why(weight))
    assert "has been cleared" in said and "sum 1 > linear 1 > tanh" in said and "SGD holds it" in said
    assert "frozen" in str(nbdl.why(weight.requires_grad_(False)))


def test_a_parameter_that_is_cut_off_names_the_cut(model):
    with nbdl.watch(quiet=True):
        features = model[0](nbdl.ones(2, 4)).detach()
        model[2](features).sum().backward()
    said = nbdl.why(model[0].bias)
    assert "detach() cuts" in said.text and "features = model[0](nbdl.ones(2, 4)).detach()" in lines(said)


def test_a_nan_is_followed_to_its_birth_in_the_middle_of_a_step(model):
    with nbdl.watch(quiet=True):
        logs = (-model(nbdl.ones(2, 4)).abs()).log()
        total = (logs + 1).sum()
        said = nbdl.why(total)
    assert "born in log" in said.text and lines(said)[0].startswith("logs =")
    assert "again under nbdl.watch()" in str(nbdl.why(total))


def test_it_works_inside_a_compiled_block(model):
    with nbdl.watch(), nbdl.hybrid():
        assert "from linear, tanh" in str(nbdl.why(model(nbdl.ones(2, 4))))


def test_what_is_no_tensor_is_refused(model):
    with pytest.raises(TypeError, match="one of its parameters"):
        nbdl.why(model)


def test_an_optimizer_that_went_with_its_function_is_remembered(model):
    def train():
        optimizer = nbdl.optim.SGD(model[0].parameters(), lr=0.1)
        model(nbdl.ones(2, 4)).mean().backward()
        optimizer.step()

    with nbdl.watch(quiet=True):
        train()
    assert "SGD held it in the last sampled step" in nbdl.why(model[0].weight).text
    assert "no optimizer holds it" in nbdl.why(model[2].weight).text
