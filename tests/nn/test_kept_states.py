"""A state that is kept for early stopping has to be a copy."""

import copy

import pytest

import nbdl

pytestmark = pytest.mark.filterwarnings("error")


def train(model):
    optimizer = nbdl.optim.SGD(model.parameters(), lr=0.1)
    model(nbdl.ones(2)).sum().backward()
    optimizer.step()
    return model


@pytest.mark.parametrize("keep", [lambda state: state, copy.copy])
def test_a_state_that_trained_along_warns(keep):
    model = nbdl.nn.Linear(2, 1)
    best = keep(model.state_dict())
    with pytest.warns(UserWarning, match=r"restores nothing.*taken at .*test_kept_states"):
        train(model).load_state_dict(best)


def test_a_copy_is_restored():
    model = nbdl.nn.Linear(2, 1)
    best, bias = copy.deepcopy(model.state_dict()), model.bias.item()
    train(model).load_state_dict(best)
    assert model.bias.item() == bias


def test_a_state_may_be_loaded_at_once_or_after_editing_it():
    model = train(nbdl.nn.Linear(2, 1))
    state, bias = model.state_dict(), model.bias.item()
    model.load_state_dict(state)
    state["bias"] /= 2
    model.load_state_dict(state)
    assert model.bias.item() == bias / 2
