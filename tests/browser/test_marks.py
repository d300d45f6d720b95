"""Errors and findings in the list and in the editors, the ways between graph and code, and records."""

import json
import re
import shutil

from playwright.sync_api import expect

from tests.browser.lab import ROOT

SETUP = "import nbdl\nfrom nbdl import nn\na, b = nbdl.ones(2), nbdl.ones(3)"
HELPER = "def add(x, y):\n    return '🔥', x + y"
TRAIN = """
%%time
w = nbdl.ones(300, requires_grad=True)
while True:
    w.grad, h = None, w
    for _ in range(300):
        h = h.sin()
    squashed = '🔥', h.tanh()
    squashed[1].sum().backward()
"""
CUT = """\
net = nn.Sequential(nn.Linear(2, 4), nn.Linear(4, 1))
optimizer = nbdl.optim.SGD(net.parameters(), lr=0.01)
for _ in range(30):
    optimizer.zero_grad()
    net[1](net[0](nbdl.randn(8, 2)).detach()).square().mean().backward()
    optimizer.step()
"""
FIND = """
from nbdl.base.sites import here, resolve
from nbdl.diagnose.findings import Finding, listeners
site = resolve(here(0))  # <i>line</i>
finding = Finding("<u>kind</u>", "<img src=x> $1 $2", "<s>fix</s>", (site,), ("<i>at</i>",), ("<q>why</q>",))
for listener in listeners:
    listener(finding)
"""

# A mark is split where the syntax colours change, so its text is gathered.
UNDERLINED = """([index, expected]) => {
    const cell = jupyterapp.shell.currentWidget.content.widgets[index].node;
    const lines = [...cell.querySelectorAll('.cm-line')];
    const found = lines.flatMap((line, i) => {
        const marks = [...line.querySelectorAll('.nbdl-mark[data-guilty=true]')];
        return marks.length ? [[i + 1, marks.map(mark => mark.textContent).join('')]] : [];
    });
    window.underlined = found;
    return lines.length > 0 && JSON.stringify(found) === JSON.stringify(expected);
}"""

SELECTION = """() => {
    const { activeCellIndex, activeCell: { editor, model } } = jupyterapp.shell.currentWidget.content;
    const ends = Object.values(editor?.getSelection() ?? {}).filter(end => end.line !== undefined);
    const offsets = ends.map(end => editor.getOffsetAt(end));
    return editor?.hasFocus() && `${activeCellIndex}: ${model.sharedModel.source.substring(...offsets)}`;
}"""


def expect_underlined(lab, index, *lines):
    """`lines` are pairs of a line's number and the text that is underlined on it."""
    lab.page.wait_for_function(UNDERLINED, arg=[index, lines])


def expect_selected(lab, index, text):
    lab.page.wait_for_function(f"expected => ({SELECTION})() === expected", arg=f"{index}: {text}")


def problems(lab):
    lab.command("nbdl:show-problems")
    return lab.panel.locator(".nbdl-problem")


def change_setting(lab, key, value):
    lab.page.evaluate(
        """async ([key, value]) => {
            const plugin = jupyterapp.pluginRegistry._plugins.get('@jupyterlab/apputils-extension:settings');
            await plugin.service.set('nbdl:panel', key, value);
        }""",
        [key, value],
    )


def test_marks_land_on_the_guilty_expression(shared_lab):
    lab = shared_lab
    cases = [
        ("y = '🔥é', a + b, '🔥'", [(1, "a + b")]),
        ("\n\n    y = '🔥', a * b", [(3, "a * b")]),
        ("%%time\nx = 1\ny = a - b", [(3, "a - b")]),
        ("x = 1\n%time y =  a / b", [(2, "a / b")]),
        ("y = nbdl.add(a,\n  b), 1", [(1, "nbdl.add(a,"), (2, "  b)")]),
        ("x = 'é', (1 2)", [(1, "1 2")]),
    ]
    twin = "made.append(lambda: a + b)"
    lab.open(SETUP + "\nmade = []", *(source for source, _ in cases), twin, twin, "made[0]()")
    for index, (_, expected) in enumerate(cases, 1):
        lab.run_to_end(*([0, 1] if index == 1 else [index]))
        expect_underlined(lab, index, *expected)
    first = len(cases) + 1
    lab.run_to_end(first, first + 1, first + 2)
    expect_underlined(lab, first, (1, "a + b"))
    expect_underlined(lab, first + 1)
    expect(lab.cell(first).locator(".nbdl-mark-note")).to_contain_text(re.compile(r"RuntimeError: .*\(3,\)"))
    expect(lab.notebook.locator(".nbdl-toolbar-button")).to_have_attribute("data-count", str(len(cases) + 1))


def test_a_mark_goes_when_its_cell_is_edited_or_runs_clean(shared_lab):
    lab = shared_lab
    first = lab.open(SETUP, HELPER, "add(a, b)", "b = a")
    lab.run_to_end(0, 1, 2)
    expect_underlined(lab, 1, (2, "x + y"))
    expect(lab.cell(2).locator(".nbdl-mark-note")).to_contain_text("called here")

    lab.cell(1).locator(".cm-line").first.click()
    lab.page.keyboard.type(" ")
    expect_underlined(lab, 1)
    lab.page.keyboard.press("Backspace")
    expect_underlined(lab, 1, (2, "x + y"))

    change_setting(lab, "showMessagesInCells", False)
    expect(lab.notebook.locator(".nbdl-mark-note")).to_have_count(0)
    expect_underlined(lab, 1, (2, "x + y"))
    change_setting(lab, "underlineProblems", False)
    expect_underlined(lab, 1)
    change_setting(lab, "underlineProblems", True)
    change_setting(lab, "showMessagesInCells", True)
    expect(lab.cell(1).locator(".nbdl-mark-note")).to_have_count(1)

    expect(problems(lab)).to_have_count(1)
    lab.open("")
    expect(lab.panel.locator(".nbdl-problem")).to_have_count(0)
    lab.switch_to(first)
    expect(lab.panel.locator(".nbdl-problem")).to_have_count(1)

    lab.run_to_end(1)
    expect_underlined(lab, 1)
    expect(problems(lab)).to_have_count(1)
    lab.run_to_end(3, 2)
    expect(lab.panel.locator(".nbdl-problem")).to_have_count(0)
    expect(lab.notebook.locator(".nbdl-mark")).to_have_count(0)


def test_problems_off_screen_outlive_a_reload_and_go_with_the_kernel(shared_lab):
    lab = shared_lab
    filler = ["x = 1\n" * 20] * 14
    lab.open(SETUP, "add(a, b)", "import time\nwhile True: time.sleep(0.05)", *filler, HELPER)
    last = len(filler) + 3
    lab.run_to_end(0, last, 1)
    lab.run_cell(2)
    lab.page.evaluate("() => jupyterapp.shell.currentWidget.context.save()")
    expect(lab.page.locator(".jp-StatusBar-Widget, #jp-main-statusbar").first).to_contain_text("Busy")

    lab.page.reload()
    expect(lab.notebook.locator(".nbdl-toolbar-button")).to_have_attribute("data-count", "1")
    expect(lab.cell(last)).not_to_be_in_viewport()
    problems(lab).get_by_role("button", name="at cell [2], line 2").click()
    expect_selected(lab, last, "x + y")
    expect_underlined(lab, last, (2, "x + y"))
    expect(lab.cell(last).locator(".nbdl-mark").first).to_be_in_viewport()

    lab.page.keyboard.press("Shift+F8")
    expect_selected(lab, 1, "add(a, b)")
    lab.page.keyboard.press("F8")
    expect_selected(lab, last, "x + y")

    lab.page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect_underlined(lab, last)
    expect(lab.panel.locator(".nbdl-problem")).to_have_count(0)


def test_a_finding_is_text_everywhere_and_the_keyboard_dismisses_it(shared_lab):
    lab = shared_lab
    lab.open(SETUP + FIND, "nbdl.ones(4, 4)", "type('<u>Odd</u>', (nn.Linear,), {})(2, 3)")
    lab.run_to_end(0, 1, 2)
    item, output = problems(lab), lab.notebook.locator(".nbdl-finding")
    for text in ["<u>kind</u>", "<img src=x> $1 $2", "<s>fix</s>", "<i>at</i>", "<q>why</q>", "<i>line</i>"]:
        expect(item).to_contain_text(text)
        expect(output).to_contain_text(text)
    expect(lab.notebook.locator(".nbdl-mark-note")).to_have_text("<img src=x> $1 $2")
    expect(lab.notebook.locator(".nbdl-module")).to_contain_text("<u>Odd</u>")
    expect(lab.notebook.get_by_alt_text("heat map of the tensor")).to_be_visible()
    expect(lab.page.locator("u, s, q, img[src=x], .jp-Cell i, .nbdl-problem i")).to_have_count(0)

    expect(item.locator(".nbdl-problem-site")).to_be_focused()
    lab.page.keyboard.press("Delete")
    expect(lab.notebook.locator(".nbdl-mark")).to_have_count(0)
    lab.page.keyboard.press("ControlOrMeta+Alt+g")
    expect(lab.panel).to_be_hidden()
    lab.notebook.get_by_title("Show or hide the nbdl panel").click()
    expect(lab.panel).to_be_visible()
    expect(lab.panel.locator(".nbdl-problem")).to_have_count(0)


def test_the_graph_and_the_code_lead_to_each_other_while_a_cell_runs(shared_lab):
    lab = shared_lab
    lab.open(SETUP, CUT, TRAIN)
    lab.run_to_end(0, 1)
    expect_underlined(lab, 1, (5, "net[0](nbdl.randn(8, 2)).detach()"))
    expect(lab.cell(1).locator(".nbdl-finding")).to_contain_text("cut-gradient")
    lab.run_cell(2)
    lab.command("nbdl:fit-graph")
    node = lab.panel.get_by_role("button", name="tanh", exact=True)
    expect(node).to_be_visible()

    lab.cell(2).locator(".cm-line", has_text="squashed =").click()
    lab.page.keyboard.press("Home")
    lab.page.keyboard.press("Enter")  # The line is no longer where it was when it ran.
    expect(lab.panel.locator(".nbdl-lit .nbdl-name")).to_have_text(["tanh"])
    lab.page.keyboard.press("ArrowDown")
    expect(lab.panel.locator(".nbdl-lit .nbdl-name")).to_have_text(["sum"])

    # A graph this large has its statistics fetched, and the kernel must still show as busy.
    node.click()
    expect(lab.panel.locator(".nbdl-spread-gradient")).to_contain_text("everywhere")
    assert lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.session.kernel.status") == "busy"
    lab.panel.locator(".nbdl-details .nbdl-line").click()
    expect_selected(lab, 2, "h.tanh()")

    lab.command("notebook:interrupt-kernel")
    expect(lab.status).to_have_attribute("data-live", "false")
    expect(problems(lab).locator(".nbdl-problem-kind")).to_have_text(["cut-gradient"])
    lab.panel.get_by_role("button", name="Show in graph").click()
    expect(lab.panel.locator(".nbdl-pointed").first).to_be_visible()
    with lab.page.expect_download() as download:
        lab.command("nbdl:export-graph-json")
    download.value.save_as(lab.server.folder / "exported.json")
    lab.command("docmanager:open", path="exported.json", factory="nbdl Inspector")
    expect(lab.page.locator(".nbdl-record .nbdl-box", has_text="net[1]").first).to_be_visible()


def test_a_stored_record_opens_and_is_followed(shared_lab):
    lab, stored = shared_lab, ROOT / "tests/stored"
    path = lab.server.folder / "run.nbdl"
    shutil.copy(stored / "record-1.nbdl", path)
    record = json.loads(path.read_text())
    (problem,) = record["problems"]
    site = problem["sites"][0]
    (lab.server.folder / "train.py").write_text("\n" * (site["line"] - 1) + site["text"] + "\n# last\n")
    lab.switch_to(path.name)
    view = lab.page.locator(".nbdl-record")
    expect(view.locator(".nbdl-record-banner")).to_contain_text(re.compile("train.py.*finished at"))
    expect(view.locator(".nbdl-status")).to_contain_text("40 steps")
    expect(view.get_by_role("button", name="mse_loss", exact=True)).to_be_visible()
    lab.command("nbdl:show-problems")
    view.get_by_role("button", name=f"cut at train.py, line {site['line']}").click()
    lab.page.wait_for_function(
        "line => jupyterapp.shell.currentWidget.content.editor?.getCursorPosition().line === line - 1",
        arg=site["line"],
    )

    lab.switch_to(path.name)
    for content, message in [
        (json.dumps({**record, "version": 2}), "has version 2"),
        (json.dumps(record)[:500], "not a whole record"),
        (json.dumps({**record, "problems": [{"id": 1}]}), "damaged"),
        (json.dumps(record).replace('"dtype"', '"d"', 1), "view.updates[0].graph.nodes[0].dtype is missing"),
        (json.dumps({**record, "command": "<b>x</b>.py"}), "<b>x</b>.py"),
    ]:
        path.write_text(content)
        expect(view.locator(".nbdl-record-banner")).to_contain_text(message)
    expect(view.locator(".nbdl-problem")).to_have_count(1)
