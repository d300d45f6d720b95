import pytest

import nbdl.mx as mx


@pytest.fixture(autouse=True)
def fresh_names_and_draws():
    mx.random.seed(0)
    with mx.name.NameManager():
        yield
    mx.nd.waitall()
