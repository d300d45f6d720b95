"""The view in Chromium, on a bare page."""

import io
import json
from xml.etree import ElementTree

import pytest
from PIL import Image
from playwright.sync_api import expect

import nbdl
from tests.browser import lab, scenes
from tests.browser.stage import Stage
from tests.notebook.test_graph import STORED

TRAIN = "for _ in range(40):\n    step(x, y)\n    tick()"

# The boxes that overlap another or whose text spills, the size of their names, and whether all is in sight.
MEASURE = """() => {
    const boxes = [...document.querySelectorAll('.nbdl-box')];
    const place = box => box.querySelector('.nbdl-outline:not(.nbdl-behind)').getBoundingClientRect();
    const apart = (a, b) => a.right <= b.left || b.right <= a.left || a.bottom <= b.top || b.bottom <= a.top;
    const wrong = boxes.filter(box => {
        const outer = place(box);
        const [name, result] = [...box.querySelectorAll('text')].map(text => text.getBoundingClientRect());
        const collide = result.width > 0 && name.top === result.top && !apart(name, result);
        const spills = name.right > outer.right || collide;
        return spills || boxes.some(other => other !== box && !apart(outer, place(other)));
    });
    const canvas = document.querySelector('.nbdl-canvas'), svg = canvas.firstChild;
    return {
        wrong: wrong.map(box => box.ariaLabel),
        font: 12 * svg.width.baseVal.value / svg.viewBox.baseVal.width,
        fits: canvas.scrollWidth <= canvas.clientWidth && canvas.scrollHeight <= canvas.clientHeight
    };
}"""


@pytest.fixture
def stage_for(browser):
    stages, errors = [], []

    def make(stored=None, width=370):
        page = browser.new_page(viewport={"width": width, "height": 900})
        page.set_default_timeout(lab.PATIENCE * 1000)
        page.on("pageerror", lambda error: errors.append(error.stack))
        stages.append(Stage(page, stored))
        return stages[-1]

    yield make
    for stage in stages:
        stage.close()
        stage.page.close()
    assert errors == []


@pytest.fixture
def stage(stage_for):
    return stage_for()


def train(stage, model=scenes.MLP):
    now = [stage.feed._clock()]
    stage.feed._clock = lambda: now[0]
    stage.variables["tick"] = lambda: now.append(now.pop() + 0.11)
    assert stage.run(model, "model") is None and stage.run(TRAIN, "train") is None


def badges(stage):
    return stage.page.locator(".nbdl-badge")


@pytest.mark.parametrize(
    ("source", "some"),
    [(scenes.GPT + "step()", {"attn", "blocks[1-11]", "head"}), (scenes.RESNET, {"conv1", "[1]", "fc"})],
    ids=["gpt", "resnet"],
)
def test_large_models_are_whole_and_readable_in_a_side_panel(stage, source, some):
    stage.run(source)
    assert some <= {*stage.boxes.all_text_contents()} and stage.boxes.count() <= 22
    found = stage.page.evaluate(MEASURE)
    assert (found["wrong"], found["fits"]) == ([], True) and found["font"] >= 8.3


def test_search_and_the_keyboard_open_what_is_folded(stage):
    stage.run(scenes.GPT + "step()")
    stage.page.get_by_role("searchbox").fill("blocks[7].attn.qkv")
    expect(stage.page.locator(".nbdl-match .nbdl-name")).to_have_text(["blocks[1-11]"])
    stage.page.keyboard.press("Enter")
    expect(stage.details.get_by_role("heading")).to_have_text("model.blocks[7].attn.qkv")
    expect(stage.page.locator(".nbdl-stack .nbdl-name")).to_have_text(["blocks[1-6]", "blocks[8-11]"])
    expect(stage.item("model.blocks[7].attn.qkv")).to_be_in_viewport()
    assert stage.page.evaluate(MEASURE)["wrong"] == []

    stage.page.locator(".nbdl-canvas").focus()
    stage.page.keyboard.press("ArrowRight")
    expect(stage.item("model.blocks[7].attn.qkv.weight")).to_be_visible()
    for key in ["ArrowLeft"] * 3:
        stage.page.keyboard.press(key)
    expect(stage.item("model.blocks[7].attn")).to_have_attribute("aria-expanded", "false")
    stage.page.keyboard.press("ArrowDown")
    expect(stage.details.get_by_role("heading")).to_have_text("add")
    before = stage.page.evaluate(MEASURE)["font"]
    stage.page.keyboard.press("+")
    assert stage.page.evaluate(MEASURE)["font"] == pytest.approx(before * 1.25)
    stage.page.keyboard.press("Escape")
    expect(stage.details).to_be_hidden()
    stage.page.keyboard.press("0")
    assert stage.page.evaluate(MEASURE)["fits"]


def test_a_click_shows_statistics_and_sets_the_selection_and_the_reverse(stage):
    train(stage)
    stage.item("relu").click()
    expect(stage.details).to_contain_text("h = F.relu(self.hidden(x))")
    expect(stage.details.get_by_role("img")).to_have_count(2)
    expect(stage.details.locator(".nbdl-spread-value .nbdl-ends span").first).to_have_text("0")
    selection = stage.page.evaluate("state.selection")
    assert (selection["name"], selection["shape"], selection["source"]["line"]) == ("relu", [64, 32], 13)

    stage.page.evaluate("() => { state.selection = { name: 'model.head.bias' }; emit('change:selection'); }")
    expect(stage.details.get_by_role("heading")).to_have_text("model.head.bias")
    assert stage.page.evaluate("state.selection.kind") == "parameter"


def test_the_slider_goes_back_and_the_heat_maps_have_each_layer(stage_for):
    stage = stage_for(width=1000)
    train(stage)
    first = stage.feed.request("everything", {})["updates"][0]["samples"][0]
    edge = stage.page.locator(".nbdl-edge[data-flow=flowing] title").first
    late = edge.text_content()
    stage.page.get_by_role("slider").fill("0")
    expect(edge).not_to_have_text(late)
    expect(stage.page.locator(".nbdl-loss-value")).to_contain_text("at step 1")
    for kind, key in [("gradients", "layers"), ("ratios", "ratios")]:
        expect(stage.page.locator(f".nbdl-{kind} .nbdl-name")).to_have_text(["model.hidden", "model.head"])
        shown = stage.page.locator(f".nbdl-{kind} .nbdl-value").all_text_contents()
        assert list(map(float, shown)) == pytest.approx(first[key], rel=0.01)
    stage.page.get_by_role("button", name="Latest").click()
    expect(edge).to_have_text(late)

    colour = stage.page.locator(".nbdl-edge[data-flow=flowing]").first.get_attribute("style")
    stage.darken()
    expect(stage.view).to_have_attribute("data-theme", "dark")
    expect(stage.page.locator(".nbdl-edge[data-flow=flowing]").first).not_to_have_attribute("style", colour)


def test_trouble_stands_out(stage):
    stage.run(scenes.CUT)
    expect(stage.page.locator(".nbdl-starved .nbdl-name")).to_have_text(["encoder", "spare"])
    expect(stage.page.locator(".nbdl-costly")).to_have_count(1)
    expect(badges(stage)).to_have_text(["no gradient"] * 2)
    stage.run(scenes.NAN, "b")
    expect(stage.page.locator(".nbdl-notice")).to_contain_text("NaN born in log")
    expect(stage.page.locator(".nbdl-box.nbdl-carrier .nbdl-name")).to_have_text(
        ["log", "mul", "mean", "neg"]
    )
    expect(stage.page.locator(".nbdl-edge.nbdl-carrier")).to_have_count(3)
    assert "linear" in str(stage.run(scenes.BROKEN, "c"))
    expect(stage.boxes).to_have_text(["x", "[0]", "[1]", "weight", "bias", "linear"])
    expect(badges(stage)).to_have_text(["failed"])


def test_changes_are_marked_until_dismissed_and_kernels_light_up_their_ops(stage):
    train(stage)
    train(stage, scenes.MLP.replace("F.relu", "F.gelu") + "step = torch.compile(step)")
    expect(stage.page.locator(".nbdl-notice")).to_have_text("Since the last run: added gelu; removed relu.")
    expect(badges(stage)).to_have_text(["new"])
    stage.page.get_by_role("button", name="Hide what changed").click()
    expect(badges(stage)).to_have_count(0)
    stage.page.get_by_role("button", name="Fused kernels").click()
    stage.page.locator(".nbdl-kernel", has_text="linear + gelu").first.click()
    expect(stage.page.locator(".nbdl-lit .nbdl-name")).to_contain_text(["hidden", "gelu"])
    expect(badges(stage).first).to_contain_text("s")


def test_exports_are_whole_files_and_markup_stays_text(stage):
    odd = "<img src=x>&\x01"
    source = f"""{scenes.IMPORTS}
net = nn.Sequential(nn.Tanh())
net.add_module({odd!r}, type("<u>kind</u>", (nn.Linear,), {{"extra_repr": lambda self: "<b>"}})(2, 2))
net(torch.ones(1, 2)).sum().backward()  # <i>line</i>
"""
    stage.run(source)
    stage.page.locator(".nbdl-box.nbdl-learns").click()
    expect(stage.details).to_contain_text("<u>kind</u>(<b>)")
    expect(stage.details).to_contain_text("<i>line</i>")
    files = {}
    for kind in ["SVG", "PNG", "JSON"]:
        stage.page.get_by_role("button", name="Export the graph").click()
        with stage.page.expect_download() as download:
            stage.page.get_by_role("button", name=f"Save as {kind}").click()
        files[kind] = download.value.path().read_bytes()
    svg = ElementTree.fromstring(files["SVG"])
    assert "<img src=x>&" in "".join(svg.itertext()) and b"var(" not in files["SVG"]
    picture = Image.open(io.BytesIO(files["PNG"]))
    assert picture.width == 2 * int(svg.get("width")) and len(picture.getcolors(1 << 20)) > 50
    assert "4 ops" in repr(nbdl.Graph.from_json(files["JSON"]))

    stage.run(
        "class Bad(nn.Module):\n    def forward(self, x):\n        raise ValueError('<s>no</s>')\n"
        "Bad()(net(torch.ones(2)))",
        "b",
    )
    expect(stage.page.locator(".nbdl-notice")).to_contain_text("<s>no</s>")
    expect(stage.view.locator("img, u, b, i, s")).to_have_count(0)


def test_20_000_ops_are_a_few_boxes_and_any_of_them_can_be_reached(stage):
    stage.run(
        f"{scenes.IMPORTS}y = w = torch.ones(4, requires_grad=True)\n"
        "for _ in range(10_000):\n    y = y.sin() * 1.01\ny.sum().backward()"
    )
    expect(stage.page.get_by_role("searchbox")).to_have_attribute("placeholder", "Search 20,001 ops")
    stage.page.get_by_role("searchbox").fill("sin")
    stage.page.keyboard.press("Shift+Enter")
    expect(stage.page.locator(".nbdl-matches")).to_have_text("10,000 of 10,000")
    expect(stage.details.locator(".nbdl-spread")).to_have_count(2)
    expect(stage.page.locator(".nbdl-frame text")).to_have_text(["turn 10000"])
    assert stage.page.locator("*").count() < 600


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:-9], "its JSON is missing or cut short"),
        (lambda text: text.replace('"version": 1', '"version": "<b>"'), "version <b> of the format"),
        (
            lambda text: text.replace('"inputs": []', '"inputs": [3]', 1),
            "graph.nodes[0].inputs[0] is missing",
        ),
    ],
)
def test_a_damaged_graph_shows_a_message(stage_for, edit, message):
    expect(stage_for(edit(STORED.read_text())).page.get_by_role("alert")).to_contain_text(message)


def test_the_first_stored_format_is_drawn_with_its_statistics(stage_for):
    stage = stage_for(STORED.read_text(), width=900)
    stage.item("log").click()
    stored = json.loads(STORED.read_text())
    nans = stored["details"][stored["trail"]["path"][0]]["value"]["nans"]
    expect(stage.details).to_contain_text("logs = scores.log()")
    expect(stage.details).to_contain_text(f"NaN{nans} of 64")
