"""What a run shows of errors, NaNs, missing gradients and edits."""

import pytest

import nbdl
from nbdl import nn
from nbdl.diagnose import sampling
from nbdl.nn import functional as F

MODES = {"eager": lambda f: f, "compiled": nbdl.compile, "static": nbdl.compile(static=True)}


def failing(kernel, action):
    with pytest.raises(Exception) as raised:
        action()
    sampling.current().end(raised.value)  # as the doctor does first
    return kernel.end(raised.value)["graph"]


def names(graph, positions):
    return [graph["nodes"][i]["name"] for i in positions]


def modules_around(graph, position):
    found, group = [], graph["nodes"][position]["group"]
    while group is not None:
        assert graph["groups"][group]["open"]
        found.insert(0, graph["groups"][group]["name"])
        group = graph["groups"][group]["parent"]
    return found


@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize("sound_steps", [0, 3, 50])
def test_an_error_leaves_the_ops_up_to_the_failing_one(kernel, mode, sound_steps):
    net = kernel.variables["net"] = nn.Sequential(nn.Flatten(), nn.Tanh(), nn.Linear(6, 2))
    optimizer = nbdl.optim.SGD(net.parameters(), lr=0.1)

    @MODES[mode]
    def step(x):
        optimizer.zero_grad()
        net(x).sum().backward()
        optimizer.step()

    graph = failing(kernel, lambda: [step(nbdl.ones(4, 2, n)) for n in [3] * sound_steps + [5]])
    node = graph["failure"]["node"]
    assert "(4, 10)" in graph["failure"]["message"] and modules_around(graph, node) == ["net", "net[2]"]
    assert names(graph, [node, *graph["nodes"][node]["inputs"]]) == [
        "linear",
        "tanh",
        "net[2].weight",
        "net[2].bias",
    ]


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_an_error_in_the_values_is_marked_too(kernel, mode):
    net = nn.Linear(3, 2)
    step = MODES[mode](lambda x, y: F.cross_entropy(net(x), y).backward())
    graph = failing(kernel, lambda: step(nbdl.ones(2, 3), nbdl.tensor([0, 7])))
    assert names(graph, [graph["failure"]["node"]]) == ["cross_entropy"]
    assert "linear" in names(graph, graph["nodes"][graph["failure"]["node"]]["inputs"])


def test_an_error_late_in_a_compiled_loop_still_knows_the_parameters(kernel):
    net = kernel.variables["net"] = nn.Linear(3, 2)
    optimizer = nbdl.optim.SGD(net.parameters(), lr=0.1)

    @nbdl.compile
    def step(y):
        F.cross_entropy(net(nbdl.ones(1, 3)), y).backward()
        optimizer.step()

    graph = failing(kernel, lambda: [step(nbdl.tensor([label])) for label in [0] * 43 + [7]])
    assert names(graph, [graph["failure"]["node"]]) == ["cross_entropy"]
    assert [layer["name"] for layer in graph["layers"]] == ["net"]


def test_an_error_in_backward_hangs_from_the_loss(kernel):
    y = nbdl.ones(2, requires_grad=True).exp()
    loss = y.sum()
    y.add_(1)
    graph = failing(kernel, loss.backward)
    node = graph["failure"]["node"]
    assert names(graph, [node, *graph["nodes"][node]["inputs"]]) == ["backward", "sum"]


def test_a_python_error_in_a_model_is_marked_in_that_model(kernel):
    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(x).tanh() * self.scale

    kernel.variables["net"] = Net(2, 2)
    graph = failing(kernel, lambda: kernel.variables["net"](nbdl.ones(1, 2)))
    node = graph["failure"]["node"]
    assert names(graph, [node, *graph["nodes"][node]["inputs"]]) == ["AttributeError", "tanh"]
    assert modules_around(graph, node) == ["net"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("bad", "backward"), [(-1.0, False), (0.0, True)])
def test_a_nan_is_followed_from_its_birth_in_a_step_that_was_not_sampled(kernel, mode, bad, backward):
    w = kernel.variables["w"] = nbdl.ones(2, requires_grad=True)
    optimizer = nbdl.optim.SGD([w], lr=0.001)

    @MODES[mode]
    def step(x):
        optimizer.zero_grad()
        (w * x).sqrt().tanh().sum().backward()
        optimizer.step()

    for number in range(1, 61):
        step(nbdl.tensor([1.0, bad if number == 42 else 1.0]))
        kernel.now += 0.1 * (number > 50)
    update = kernel.end()
    trail = update["trail"]
    assert (trail["step"], trail["backward"], trail["what"]) == (42, backward, "inf" if backward else "NaN")
    path = ["sqrt", "mul", "w"] if backward else ["sqrt", "tanh", "sum"]
    assert names(update["graph"], trail["path"]) == path
    assert kernel.ask("details", node=trail["path"][0])["value"]["nans"] == (not backward)


def test_a_mask_s_infinities_are_no_trouble_until_they_make_a_nan(kernel):
    scores = nbdl.ones(2, 2, requires_grad=True)
    scores.masked_fill(nbdl.eye(2).bool(), float("-inf")).softmax(1).square().sum().backward()
    assert kernel.end()["trail"] is None
    kernel.next_cell("b")
    scores.masked_fill(nbdl.ones(2, 2).bool(), float("-inf")).softmax(1).sum().backward()
    update = kernel.end()
    assert names(update["graph"], update["trail"]["path"]) == ["softmax", "sum"]


def test_cut_unused_and_frozen_parameters_are_told_apart(kernel):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.cut, self.unused, self.frozen, self.head = (nn.Linear(2, 2, bias=False) for _ in range(4))
            self.frozen.requires_grad_(False)

        def forward(self, x):
            return self.head(self.frozen(self.cut(x).detach()))

    Net()(nbdl.ones(1, 2)).sum().backward()
    update = kernel.end()
    layers = zip(update["graph"]["layers"], update["samples"][-1]["layers"], strict=True)
    assert {layer["name"]: size is None for layer, size in layers} == {
        "Net.cut": True,
        "Net.head": False,
        "Net.unused": True,
    }
    tracked = {node["name"]: node["tracked"] for node in update["graph"]["nodes"]}
    assert (tracked["detach"], tracked["Net.frozen.weight"]) == (False, False)


def test_a_cell_that_runs_again_marks_what_changed(kernel):
    def run(width, activation):
        kernel.next_cell("a")
        net = kernel.variables["net"] = nn.Sequential(nn.Linear(2, width), nn.Linear(width, 1))
        getattr(net(nbdl.ones(1, 2)), activation)().sum().backward()
        return kernel.end()

    assert run(3, "tanh")["changes"] is None and run(3, "tanh")["changes"] is None
    update = run(5, "relu")
    graph, changes = update["graph"], update["changes"]
    marks = {
        graph["groups" if "group" in mark else "nodes"][mark.get("group", mark.get("node"))]["name"]: mark[
            "was"
        ]
        for mark in changes["marks"]
    }
    assert changes["removed"] == ["tanh"] and marks["relu"] is None and "sum" not in marks
    assert (marks["net[0].weight"], marks["net[1]"]) == (
        "3×2",
        "Linear(in_features=3, out_features=1, bias=True)",
    )
