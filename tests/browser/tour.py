"""The tour as a new user meets it. The checkout and each kind of installation have to pass this."""

import re

from playwright.sync_api import expect

# Notes each state of the panel as it is drawn. Polling from outside could miss them on a busy machine.
RECORD = """() => {
    window.seen = [];
    new MutationObserver(() => {
        const panel = document.querySelector('[data-nbdl-panel]');
        const status = panel?.querySelector('.nbdl-status[data-live=true]');
        const training = [...jupyterapp.shell.currentWidget.model.cells].find(cell => cell.id === 'train');
        if (status?.checkVisibility() && training.executionState === 'running') {
            const text = selector => panel.querySelector(selector)?.textContent;
            const [loss, size] = [text('.nbdl-loss-value'), text('.nbdl-value')];
            seen.push({ steps: status.textContent, loss, size });
        }
    }).observe(document.body, { subtree: true, childList: true });
}"""


def run_tour(lab):
    lab.visit()
    expect(lab.page.locator("#jp-main-dock-panel").get_by_role("tab", name="tour.ipynb")).to_be_visible()
    expect(lab.panel).to_be_hidden()
    lab.page.evaluate(RECORD)
    lab.page.get_by_role("menuitem", name="Run", exact=True).click()
    lab.page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()

    error = lab.wait_for_output(r"\w+Error.*")
    for part in ["cell [6], line 6", "scores = broken(train_x[:16])", "broken[2]", "(16, 32)", "(10, 128)"]:
        assert part in error, error
    assert ".py" not in error, "nbdl's own frames are folded away"
    expect(lab.notebook.locator(".jp-OutputArea-output", has_text="broken[2]")).to_be_attached()
    assert float(re.search(r"[\d.]+", lab.wait_for_output(r"Held-out accuracy: [\d.]+"))[0]) >= 94

    seen = lab.page.evaluate("seen")
    for part in ["steps", "loss", "size"]:
        assert len({state[part] for state in seen}) >= 3, f"the panel's {part} did not change as the cell ran"

    expect(lab.panel).to_be_visible()
    expect(lab.panel.locator(".nbdl-box.nbdl-failed .nbdl-name")).to_have_text("linear")
    lab.panel.get_by_role("combobox").select_option(label="cell [4], line 9")
    expect(lab.status).to_have_attribute("data-live", "false")
    assert {"hidden1", "relu", "dropout", "hidden2", "output", "cross_entropy"} <= {
        *lab.boxes.all_text_contents()
    }
    expect(lab.panel.locator(".nbdl-frame text")).to_have_text(["model"])
    expect(lab.panel.get_by_role("button", name="model.hidden1").locator(".nbdl-shape")).to_have_text(
        "64×128"
    )
    expect(lab.panel.locator(".nbdl-edge[data-flow=flowing]")).to_have_count(6)
    expect(lab.layers).to_have_text(["model.hidden1", "model.hidden2", "model.output"])
    assert all(
        float(size) > 0 for size in lab.panel.locator(".nbdl-gradients .nbdl-value").all_text_contents()
    )
    assert 0 <= float(lab.loss.text_content()) < 1
    expect(lab.panel.locator(".nbdl-plot canvas")).to_be_visible()
