"""Takes the README's picture of the tour as it trains: `make screenshot`."""

import os
import sys
import tempfile
from pathlib import Path

from tests.browser import chromium
from tests.browser.lab import open_lab, serve

SHOW_TRAINING = """() => {
    const notebook = jupyterapp.shell.currentWidget.content;
    return notebook.scrollToCell(notebook.widgets.find(cell => cell.model.id === 'train'), 'end');
}"""

WELL_UNDER_WAY = r"""() => /\b[6-9]\d%/.test(document.querySelector('.jupyter-widgets')?.textContent)"""


def widen(lab, width):
    lab.panel.wait_for()
    panel = lab.panel.bounding_box()
    lab.page.mouse.move(panel["x"] - 1, 400)
    lab.page.mouse.down()
    lab.page.mouse.move(panel["x"] + panel["width"] - width, 400, steps=3)
    lab.page.mouse.up()


def main(target):
    with (
        tempfile.TemporaryDirectory() as home,
        serve(Path(home)) as server,
        chromium.launch() as browser,
        open_lab(browser, server, viewport={"width": 1500, "height": 890}, device_scale_factor=1.5) as lab,
    ):
        lab.visit()
        lab.command("application:toggle-left-area")
        lab.command("nbdl:open-panel")
        widen(lab, 720)
        lab.command("notebook:run-all-cells")
        lab.panel.locator(".nbdl-edge[data-flow=flowing]").first.wait_for(state="attached")
        # By the keyboard, since a click would scroll the notebook to the layer's line.
        lab.panel.locator(".nbdl-canvas").focus()
        for _ in range(3):
            lab.page.keyboard.press("ArrowDown")
        lab.page.evaluate(SHOW_TRAINING)
        lab.page.wait_for_function(WELL_UNDER_WAY)
        picture = lab.page.screenshot()
    draft = target.with_suffix(".draft")
    draft.write_bytes(picture)
    os.replace(draft, target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
