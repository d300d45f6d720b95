"""`nbdl.graph` and `nbdl.inspect` in JupyterLab's cells, and a node's way to its line."""

import nbformat
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from nbdl.diagnose.snapshot.public import MIME_TYPE
from tests.browser import scenes

WIDGETS = """\
import ipywidgets
inspector, label = torch.inspect(model), ipywidgets.Label("nothing")
inspector.observe(lambda change: setattr(label, "value", "chose " + change.new["name"]), "selection")
ipywidgets.VBox([label, inspector])"""

SAVED = "() => JSON.stringify(jupyterapp.shell.currentWidget.model.toJSON())"


def test_the_widget_the_panel_and_a_saved_graph(lab):
    graph = "torch.graph(F.cross_entropy(model(x), y))"
    lab.visit(lab.server.write_notebook(scenes.MLP, WIDGETS, "while True:\n    step(x, y)", graph))
    lab.run_to_end(0, 1)
    widget = lab.cell(1).locator(".nbdl-view")
    expect(widget).to_contain_text("Nothing has trained yet")
    size = len(lab.page.evaluate(SAVED))

    lab.run_cell(2)
    for view in (widget, lab.panel):
        expect(view.locator(".nbdl-status")).to_have_attribute("data-live", "true")
        view.get_by_role("button", name="model.head", exact=True).click()
        details = view.locator(".nbdl-details")
        expect(details.get_by_role("img")).to_have_count(2)
        expect(details).not_to_have_text(details.text_content())
    expect(lab.page.locator(".jp-Cell.jp-mod-active")).to_contain_text("class Net")
    lab.panel.get_by_role("button", name="return self.head").click()
    expect(lab.panel.locator(".nbdl-lit .nbdl-name")).to_have_text(["dropout", "head"])
    assert len(lab.page.evaluate(SAVED)) <= size + 100
    lab.command("notebook:interrupt-kernel")
    expect(lab.cell(1)).to_contain_text("chose model.head")

    lab.run_to_end(3)
    notebook = nbformat.reads(lab.page.evaluate(SAVED), 4)
    sound, damaged = notebook.cells[3], nbformat.from_dict({**notebook.cells[3], "id": "damaged"})
    damaged.outputs[0].data[MIME_TYPE]["json"] = "{"
    notebook.cells, notebook.metadata = [sound, damaged], {}
    for cell in notebook.cells:
        cell.metadata = {}
    nbformat.write(notebook, lab.server.folder / "saved.ipynb")
    lab.command("docmanager:open", path="saved.ipynb", kernelPreference={"shouldStart": False})
    saved = lab.notebook.filter(has_text="This graph cannot be shown")
    saved.get_by_role("button", name="model.hidden", exact=True).click()
    expect(saved.locator(".nbdl-details")).to_contain_text("544 parameters")

    name, shape = (each.bounding_box() for each in saved.locator(".nbdl-op text").all()[-2:])
    assert name["x"] + name["width"] < shape["x"], "texts were measured in the font that they are shown in"

    html, _ = HTMLExporter(template_name="basic").from_notebook_node(notebook)
    page = lab.page.context.new_page()
    page.set_content(html)
    page.wait_for_function("document.querySelector('img[alt^=\"<graph of\"]').naturalHeight > 200")
