"""`nbdl.graph`: what it holds, what it leaves alone, and the forms that it is saved in."""

import base64
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nbdl
from nbdl import nn
from nbdl.diagnose.snapshot.folding import MOST_CHILDREN
from nbdl.diagnose.snapshot.measuring import Digest, norm
from nbdl.nn import functional as F
from tests.browser import scenes

STORED = Path(__file__).parents[1] / "stored/graph-1.json"


def document(*arguments):
    return json.loads(nbdl.graph(*arguments).to_json())


def boxes(graph):
    """The names in its picture, from the top."""
    spans = ElementTree.fromstring(graph.to_svg()).iter("{http://www.w3.org/2000/svg}tspan")
    return [span.text for span in spans if span.get("font-weight")]


def test_a_loss_has_torch_s_gradients_and_the_user_s_names_and_adds_to_no_grad():
    def run(lib):
        lib.manual_seed(0)
        net = lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.Tanh())
        hidden = net(lib.randn(5, 3))
        hidden.retain_grad()
        loss = (hidden * hidden).mean()
        return net, hidden, loss

    net, hidden, loss = run(nbdl)
    stored = json.loads(nbdl.graph(loss).to_json())
    assert hidden.grad is None and net[0].weight.grad is None
    theirs, their_hidden, their_loss = run(torch)
    their_loss.backward()
    nodes = {node["variable"] or node["name"]: i for i, node in enumerate(stored["graph"]["nodes"])}
    for name, tensor in {"net[0].weight": theirs[0].weight, "hidden": their_hidden}.items():
        assert stored["sample"]["nodes"][nodes[name]] == pytest.approx(tensor.grad.norm().item(), 1e-4)
        details = stored["details"][nodes[name]]
        assert details["value"]["max"] == pytest.approx(tensor.max().item(), 1e-4)
        assert details["gradient"]["std"] == pytest.approx(tensor.grad.std(correction=0).item(), 1e-4)
    assert stored["title"] == "loss"
    loss.backward()
    np.testing.assert_allclose(net[0].weight.grad, theirs[0].weight.grad, rtol=1e-4)


def test_a_loss_whose_step_is_over_has_its_ops_and_its_parameters_gradients():
    net = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
    loss = net(nbdl.ones(2, 3)).square().sum()
    loss.backward()
    nbdl.optim.SGD(net.parameters(), lr=0.1).step()
    stored = document(loss)
    names = [node["name"] for node in stored["graph"]["nodes"]]
    assert stored["sample"] is None and names.count("linear") == 2
    assert stored["details"][names.index("net[1].bias")]["gradient"]["mean"] == pytest.approx(
        net[1].bias.grad.item(), 1e-4
    )


@pytest.mark.parametrize("form", ["plain", "hybridized", "compiled"])
def test_a_module_s_call_changes_no_buffer_and_draws_no_random_numbers(form):
    net, x = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout()), nbdl.randn(5, 3)
    model = {"plain": lambda: net, "hybridized": net.hybridize, "compiled": lambda: nbdl.compile(net)}[form]()
    before = {name: each.clone() for name, each in net.state_dict().items()}, nbdl.get_rng_state()
    graph = nbdl.graph(model, x)
    assert boxes(graph) == ["x", "[0]", "[1]", "[2]"]
    assert all(each.equal(before[0][name]) for name, each in net.state_dict().items())
    assert nbdl.get_rng_state().equal(before[1])


def test_a_nan_s_birth_is_shown_only_if_the_values_before_it_can_be_had():
    w = nbdl.tensor([-1.0, 1.0], requires_grad=True)
    stored = document((w * 2).log().neg().mean())
    assert [stored["graph"]["nodes"][i]["name"] for i in stored["trail"]["path"]] == ["log", "neg", "mean"]
    assert document((w + float("nan")).neg().mean())["trail"] is None


def test_a_call_that_fails_gives_the_graph_up_to_there():
    graph = nbdl.graph(nn.Sequential(nn.Linear(3, 4), nn.Linear(5, 1)), nbdl.ones(2, 3))
    assert "up to RuntimeError: linear" in repr(graph) and ">failed<" in graph.to_svg()


def test_tensors_with_no_ops_and_work_in_a_compiled_call_are_drawn():
    lonely = nbdl.ones(2)
    assert boxes(nbdl.graph(lonely)) == ["lonely"]
    w, found = nbdl.ones(2, requires_grad=True), []

    @nbdl.compile
    def step():
        loss = (w * 3).sum()
        found.append(document(loss)["sample"]["layers"])
        loss.backward()

    for _ in range(3):
        step()
    assert found == [[pytest.approx(18**0.5, 1e-4)]] * 3 and w.grad.tolist() == [9, 9]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones(2),), "expected a tensor or a module, got ndarray"),
        ((nbdl.ones(2), 1), "expected no inputs with a tensor"),
        ((nn.Linear(2, 2),), "expected inputs to call Linear with"),
        ((nn.Linear(2, 2), 1, 2), "positional argument"),
    ],
)
def test_other_arguments_are_refused(arguments, message):
    with pytest.raises(TypeError, match=message):
        nbdl.graph(*arguments)


def scene(source, expression):
    variables = {}
    exec(source, variables)
    return eval(expression, variables)


def test_a_gpt_shows_one_block_and_a_stack_of_the_others():
    graph = scene(scenes.GPT, "torch.graph(model, text[:, :-1])")
    block = ["ln1", "attn", "add", "ln2", "mlp", "add"]
    assert boxes(graph)[-9:] == [*block, "blocks[1-11]", "norm", "head"] and len(boxes(graph)) == 14


def test_an_unrolled_loop_folds_with_its_inputs_and_an_inner_loop_inside():
    w = h = nbdl.ones(2, requires_grad=True)
    for _ in range(200):
        for _ in range(20):
            h = h.sin()
        h = F.relu(h * nbdl.ones(2)) + w
    graph = nbdl.graph(h.sum())
    assert "turns 2-200" in boxes(graph) and len(boxes(graph)) < 16


def test_ops_go_by_what_the_line_called():
    w = nbdl.ones(2, 2, requires_grad=True)
    assert boxes(nbdl.graph(F.mse_loss((2 * w).flatten(), w[0].repeat(2)))) == [
        "w",
        "mul",
        "flatten",
        "slice",
        "repeat",
        "mse_loss",
    ]


@pytest.mark.parametrize(
    ("left", "right"), [((2, 2), (2,)), ((2,), (2, 2)), ((2,), (2,)), ((3, 2, 2), (2, 2))], ids=str
)
def test_a_product_is_not_named_after_the_reshapes_around_it(left, right):
    a, b = nbdl.ones(left, requires_grad=True), nbdl.ones(right)
    assert set(boxes(nbdl.graph(a @ b))) - {"a", "b"} == {"matmul"}


def test_unpacked_results_each_have_their_own_variable():
    q, k = nbdl.ones(2, 3, requires_grad=True) * 2
    a, b = q.sin(), k.cos()
    nodes = document(a @ b)["graph"]["nodes"]
    named = {node["variable"]: node for node in nodes if node["variable"]}
    assert {"q", "k", "b"} <= {*named} <= {"q", "k", "a", "b"} and named["b"]["name"] == "cos"
    assert nodes[named["b"]["inputs"][0]] is named["k"]


def test_ops_that_never_repeat_are_cut_into_spans():
    source = "".join(f"y = y + {i}\n" for i in range(1500))
    stored = json.loads(
        scene(f"import nbdl\ny = nbdl.ones(1, requires_grad=True)\n{source}", "nbdl.graph(y)").to_json()
    )
    homes = [each["group"] for each in stored["graph"]["nodes"]] + [
        each["parent"] for each in stored["graph"]["groups"]
    ]
    assert max(map(homes.count, set(homes))) <= MOST_CHILDREN


def test_markup_in_names_stays_text_in_every_form():
    odd = '</text><script>"\\&amp;\x00'
    net = nn.Sequential()
    net.add_module(odd, nn.Linear(2, 2))
    net.add_module("plain", nn.Tanh())
    graph = nbdl.graph(net, nbdl.ones(1, 2))
    assert odd.replace("\x00", "\ufffd") in boxes(graph)
    unquoted = re.sub(r'"(?:[^"\\]|\\.)*"', "", graph.to_dot())
    assert "script" not in unquoted and unquoted.count("{") == unquoted.count("}") == 2
    assert unquoted.count("->") == 2
    (picture,) = re.fullmatch(
        r'<img alt="[^"<>]*" src="data:image/svg\+xml;base64,([^"]*)">',
        graph._repr_mimebundle_()["text/html"],
    ).groups()
    assert base64.b64decode(picture).decode() == graph.to_svg()


def test_the_first_stored_format_still_loads():
    graph = nbdl.Graph.from_json(STORED.read_text())
    assert json.loads(graph.to_json()) == json.loads(STORED.read_text())
    assert boxes(graph) == ["x", "[0]", "[1]", "[2]", "log", "mul", "mean", "neg"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:-9], "damaged, or is not JSON"),
        (lambda text: "[]", "expected a graph that nbdl saved"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2 of the format"),
        (
            lambda text: text.replace('"inputs": []', '"inputs": [3]', 1),
            r"graph.nodes\[0\].inputs is missing or wrong",
        ),
        (lambda text: text.replace('"dtype"', '"type"', 1), r"graph.nodes\[0\].dtype is missing or wrong"),
    ],
)
def test_a_damaged_graph_says_what_is_wrong(edit, message):
    with pytest.raises(ValueError, match=message):
        nbdl.Graph.from_json(edit(STORED.read_text()))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_damage_is_refused_or_harmless(data):
    stored = holder = json.loads(STORED.read_text())
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not holder[key] or not isinstance(holder[key], dict | list) or not data.draw(st.integers(0, 5)):
            break
        holder = holder[key]
    holder[key] = data.draw(
        st.sampled_from([None, -1, 0, 1, 3, 10**400, 1e308, -0.5, "", "NaN", [], [0], {}, True])
    )
    try:
        graph = nbdl.Graph.from_json(json.dumps(stored))
    except ValueError:
        return
    ElementTree.fromstring(graph.to_svg())
    assert graph.to_dot() and nbdl.Graph.from_json(graph.to_json())


def test_a_long_array_s_norm_keeps_its_digits():
    array, want = np.full(20_000_001, 0.1, np.float32), 0.1 * 20_000_001**0.5
    assert [norm(array), Digest(array, 100).norm] == pytest.approx([want, want], rel=1e-4)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize("most", [100, 10_000])
def test_statistics_are_exact_at_any_size_and_count_what_is_not_finite(scale, most):
    array = ((np.random.default_rng(0).standard_normal((64, 64)) + 1000) * scale).astype(np.float32).T
    assert norm(array) == pytest.approx(np.linalg.norm(array.astype(float)), rel=1e-4, abs=0)
    array[0, :3] = np.nan, np.inf, -np.inf
    finite = array[np.isfinite(array)].astype(float)
    with np.errstate(all="ignore"):
        found = Digest(array, most).statistics()
    want = {"mean": finite.mean(), "std": finite.std(), "min": finite.min(), "max": finite.max()}
    assert {key: found[key] for key in want} == pytest.approx(want, rel=1e-3, abs=0)
    assert (found["count"], found["nans"], found["infinities"], found["zeros"]) == (4096, 1, 2, 0)
    assert 10 < np.argmax(found["histogram"]) < 22 and min(most, 4096) - 3 <= sum(found["histogram"]) <= most
