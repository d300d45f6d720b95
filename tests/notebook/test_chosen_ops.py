"""Which ops of a step the panel draws."""

import nbdl


def test_an_evaluation_before_a_step_is_no_part_of_its_graph(kernel):
    model = nbdl.nn.Linear(2, 1)
    with nbdl.no_grad():
        model(nbdl.ones(7, 2)).mean()
        goal = model(nbdl.ones(3, 2))
    (model(nbdl.ones(3, 2)) - goal).sum().backward()
    names = [node["name"] for node in kernel.end()["graph"]["nodes"]]
    assert names.count("linear") == 2 and "mean" not in names
