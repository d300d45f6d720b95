"""What feeds the panel and the widget, under real steps and a clock that the test moves."""

import gc
import json
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import nbdl
from nbdl import nn
from nbdl.base import events
from nbdl.base.sites import Cell
from nbdl.diagnose.snapshot.history import CAPACITY
from nbdl.notebook.feed import INTERVAL
from nbdl.notebook.run import RESEND_SECONDS
from nbdl.notebook.runs import MAX_RUNS


def leaf(value=1.0):
    return nbdl.tensor([value], requires_grad=True)


def train(kernel, slopes, seconds_each):
    """Each step's loss, and the norm of its gradient, is its slope."""
    w = leaf()
    optimizer = nbdl.optim.SGD([w], lr=0)
    for slope in slopes:
        optimizer.zero_grad()
        (w * slope).sum().backward()
        optimizer.step()
        kernel.now += seconds_each


def test_the_first_step_is_sent_at_once_with_its_graph(kernel):
    train(kernel, [3.0], 0)
    update = kernel.updates[-1]
    assert update["live"] and update["losses"]["last"] == 3
    assert update["source"]["text"] == "(w * slope).sum().backward()"
    assert update["graph"]["nodes"][-1]["name"] == "sum"
    assert update["samples"][-1]["layers"] == [3]


def test_messages_come_five_times_a_second_each_with_a_new_sample(kernel):
    train(kernel, range(1, 1901), 0.001)
    assert 10 <= len(kernel.messages) <= 12
    later = kernel.updates[2:]
    assert not any("graph" in update for update in later)
    assert all(update["passes"] - update["samples"][-1]["step"] < 200 for update in later)
    assert all(sample["layers"] == [sample["step"]] for update in later for sample in update["samples"])

    last = kernel.end()
    assert (last["live"], last["passes"], last["losses"]["last"], last["rate"]) == (False, 1900, 1900, 1000)
    assert "graph" in last and last["losses"]["start"] == 0


def test_costly_samples_are_taken_less_often_while_the_loss_keeps_coming(kernel, monkeypatch):
    monkeypatch.setattr("nbdl.diagnose.sampling.BRIEF", 0)  # by the real clock these steps are brief

    def slowly():
        kernel.now += 0.1
        return {}

    kernel.feed._variables = slowly
    start = kernel.now
    train(kernel, range(3000), 0.01)
    spent = 0.1 * len({step for update in kernel.updates for step in update["steps"]})
    assert 0.015 < spent / (kernel.now - start) < 0.05
    assert len(kernel.messages) > 4 * 30


def test_the_pieces_of_the_loss_curve_add_up_to_the_whole(kernel):
    train(kernel, range(3001), 0.003)
    kernel.now += 2 * INTERVAL
    train(kernel, [0], 0)
    curve = []
    for update in kernel.updates:
        curve[update["losses"]["start"] :] = update["losses"]["buckets"]
    assert any(update["losses"]["start"] > 0 for update in kernel.updates)
    assert curve == kernel.end()["losses"]["buckets"]


def test_a_page_that_joins_late_gets_everything_without_asking(kernel):
    train(kernel, range(10), INTERVAL)
    kernel.messages.clear()
    train(kernel, range(round(RESEND_SECONDS / INTERVAL) + 2), INTERVAL)
    assert any("graph" in update and update["losses"]["start"] == 0 for update in kernel.updates)


def test_asking_for_everything_takes_nothing_from_other_listeners(kernel):
    train(kernel, range(10), INTERVAL * 1.1)
    train(kernel, range(3), 0)
    known = kernel.updates[-1]["losses"]["count"]
    assert kernel.feed.request("everything", {})["updates"][0]["passes"] == 13 > known
    kernel.now += INTERVAL
    train(kernel, [0], 0)
    assert kernel.updates[-1]["losses"]["start"] <= known


def test_another_batch_size_is_a_new_revision_that_keeps_the_earlier_samples(kernel):
    net = nn.Linear(2, 1)
    optimizer = nbdl.optim.SGD(net.parameters(), lr=0)
    for size in [2, 2, 3]:
        optimizer.zero_grad()
        net(nbdl.ones(size, 2)).sum().backward()
        kernel.now += 2 * INTERVAL
        optimizer.step()
    last = kernel.end()
    assert (last["revision"], last["steps"]) == (2, [1, 2, 3])
    assert [sample["layers"][0] for sample in last["samples"]] == pytest.approx(np.sqrt([12, 12, 27]), 1e-4)
    assert kernel.ask("sample", step=1)["nodes"][-2] == pytest.approx(2**0.5, 1e-4)
    with pytest.raises(LookupError, match="replaced"):
        kernel.feed.request("details", {"run": last["id"], "revision": 1, "node": 0})


def test_two_losses_in_one_loop_are_two_runs_and_both_are_sampled(kernel):
    a, b = leaf(), leaf()
    first, second = nbdl.optim.SGD([a], lr=0), nbdl.optim.SGD([b], lr=0)
    for step in range(1, 101):
        (a * step).sum().backward()
        first.step()
        (b * -step).mean().backward()
        second.step()
        kernel.now += 0.01
    kernel.end()
    updates = kernel.messages[-1]["updates"]
    assert [update["losses"]["last"] for update in updates] == [100, -100]
    assert all(update["samples"][-1]["layers"][0] > 75 for update in updates)


def test_a_single_pass_right_after_a_loop_has_its_graph(kernel):
    train(kernel, range(10), 0.001)
    leaf().exp().backward()
    update = kernel.end()
    assert update["graph"]["nodes"][-1]["name"] == "exp"
    assert update["samples"][-1]["nodes"] == [2.7183, 1]


def test_a_loss_from_an_earlier_cell_has_its_graph(kernel):
    loss = (leaf(2.0) * 12).sum()
    kernel.next_cell("b")
    loss.backward()
    update = kernel.end()
    assert [node["kind"] for node in update["graph"]["nodes"]] == ["parameter", "op", "op"]
    assert update["samples"][-1]["nodes"] == [12, 1, 1]


def test_training_on_another_thread_is_drawn(kernel):
    thread = threading.Thread(target=train, args=(kernel, range(1, 6), INTERVAL))
    thread.start()
    thread.join()
    update = kernel.end()
    assert update["passes"] == 5 and update["samples"][-1]["layers"] == [5]
    before = len(events.observers)
    kernel.next_cell("b")
    assert len(events.observers) == before - 1


def test_running_a_cell_again_replaces_its_runs_and_keeps_the_others(kernel):
    for cell in [Cell("a", 1), Cell("b", 2), Cell("a", 3)]:
        kernel.feed.cell_started(cell)
        train(kernel, [1], 0)
        kernel.end()
    assert kernel.messages[-1]["runs"] == [2, 3]
    kernel.feed.send_everything()
    titles = [update["title"].split(",")[0] for update in kernel.messages[-1]["updates"]]
    assert titles == ["cell [2] → test_feed.py", "cell [3] → test_feed.py"]


def test_evaluating_a_model_does_not_hide_its_training_but_a_new_model_does(kernel):
    trained, fresh = nn.Linear(2, 2), nn.Linear(2, 2)
    trained(nbdl.ones(1, 2)).sum().backward()
    for name, model in [("b", trained), ("c", fresh)]:
        kernel.next_cell(name)
        with nbdl.no_grad():
            for _ in range(5):
                model(nbdl.ones(1, 2))
        update = kernel.end()
        assert (update["passes"], update["minor"]) == (0, model is trained)
        assert [node["name"] for node in update["graph"]["nodes"] if node["kind"] == "op"] == ["linear"]


def test_a_cell_that_runs_no_model_sends_nothing(kernel):
    nbdl.ones(3).exp().sum().item()
    nn.Linear(2, 2)
    kernel.feed.cell_ended(ZeroDivisionError())
    kernel.feed.send_everything()
    assert kernel.messages == []


def test_endless_new_call_sites_are_not_all_kept_or_sent(kernel):
    for line in range(400):
        exec("\n" * line + "leaf().backward()")
    assert len(kernel.messages[-1]["runs"]) == MAX_RUNS and len(kernel.messages) <= 2 * MAX_RUNS


def test_nan_and_infinity_travel_as_valid_json(kernel):
    train(kernel, [float("-inf")], 0)
    update = kernel.end()
    assert (update["losses"]["last"], update["samples"][-1]["layers"]) == ("-Infinity", ["Infinity"])
    kernel.next_cell("b")
    train(kernel, [float("nan")], 0)
    update = kernel.end()
    assert (update["losses"]["last"], update["samples"][-1]["layers"]) == ("NaN", ["NaN"])


def test_a_root_of_many_elements_has_a_graph_and_no_loss(kernel):
    (nbdl.ones(3, requires_grad=True) * 2).backward(nbdl.ones(3))
    update = kernel.end()
    assert update["graph"]["nodes"][-1]["shape"] == [3]
    assert (update["passes"], update["losses"]["last"], update["losses"]["buckets"]) == (1, None, [])


def test_a_watched_model_can_still_be_freed(kernel):
    kernel.variables["model"] = nn.Linear(2, 2)
    kernel.variables["model"](nbdl.ones(1, 2)).sum().backward()
    assert kernel.end()["graph"]["layers"][0]["name"] == "model"
    model = weakref.ref(kernel.variables["model"]), weakref.ref(kernel.variables.pop("model").weight)
    gc.collect()
    assert [each() for each in model] == [None, None]


def test_memory_and_messages_are_bounded_after_100_000_steps(kernel):
    net, x = nn.Linear(2, 2), nbdl.ones(1, 2)
    optimizer = nbdl.optim.SGD(net.parameters(), lr=0.01)

    @nbdl.compile(static=True)
    def step(x):
        optimizer.zero_grad()
        net(x).square().sum().backward()
        optimizer.step()

    def run(steps, seconds_each):
        for _ in range(steps):
            step(x)
            kernel.now += seconds_each
        kernel.messages.clear()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    run(98_000, 0.0005)
    tracemalloc.start()
    try:
        before, after = run(1000, 0.02), run(1000, 0.02)
    finally:
        tracemalloc.stop()
    assert after - before < 100_000
    last = kernel.end()
    assert last["passes"] == 100_000 and CAPACITY // 2 <= len(last["samples"]) <= CAPACITY + 1
    assert last["steps"][0] == 1 and last["steps"][-1] > 99_900 and len(json.dumps(last)) < 30_000


@pytest.mark.parametrize("mode", ["compiled", "static", "hybrid"])
def test_a_compiled_step_shows_what_an_eager_one_does_and_its_kernels(kernel, mode):
    def watch(mode, seconds_each):
        nbdl.manual_seed(0)
        net, x = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)), nbdl.randn(5, 3)
        optimizer = nbdl.optim.SGD(net.parameters(), lr=0.1)

        def step(x):
            optimizer.zero_grad()
            (net(x) ** 2).mean().backward()
            optimizer.step()

        step = nbdl.compile(step, static=mode == "static") if mode in ("compiled", "static") else step
        kernel.variables.update(net=net, step=step, block=nbdl.hybrid())
        kernel.next_cell(mode)
        with kernel.variables["block"] if mode == "hybrid" else nbdl.enable_grad():
            for _ in range(30):
                kernel.now += seconds_each
                step(x)
        update = kernel.end()
        return update, {number: kernel.ask("sample", step=number) for number in update["steps"]}

    eager, every_step = watch("eager", 2 * INTERVAL)
    compiled, samples = watch(mode, INTERVAL / 4.5)
    assert compiled["graph"] == eager["graph"] and (eager["compiled"], compiled["compiled"]) == (False, True)
    assert len(every_step) == 30 > len(samples) > 4
    for number, sample in samples.items():
        for key in ("nodes", "layers", "ratios"):
            got, want = (np.array(each[key], float) for each in (sample, every_step[number]))
            np.testing.assert_allclose(got, want, rtol=2e-3)

    kernels = kernel.ask("kernels")
    nodes = compiled["graph"]["nodes"]
    fused = next(each for each in kernels if {"linear", "tanh"} <= {*each["ops"]})
    assert [nodes[i]["name"] for i in fused["nodes"]][:2] == ["linear", "tanh"]
    assert sum(each["seconds"] for each in kernels) > 0


def test_a_loss_over_pixels_is_one_box_with_the_mask_as_its_only_other_input(kernel):
    model, x, mask = nn.Conv2d(3, 3, 1), nbdl.rand(2, 3, 5, 5), nbdl.randint(3, (2, 5, 5))
    scores = model(x)
    nn.functional.cross_entropy(scores, mask).backward()
    graph = kernel.end()["graph"]
    assert [group["kind"] or group["name"] for group in graph["groups"]] == ["Conv2d", "cross_entropy"]
    assert [node["shape"] for node in graph["nodes"] if node["group"] is None] == [[2, 3, 5, 5], [2, 5, 5]]


def test_transforming_an_image_does_not_hide_the_training(kernel):
    nn.Linear(2, 2)(nbdl.ones(1, 2)).sum().backward()
    kernel.next_cell("b")
    nbdl.vision.transforms.Normalize([0.5], [0.5])(nbdl.ones(1, 2, 2))
    assert kernel.end()["minor"]
