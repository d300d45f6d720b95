from playwright.sync_api import expect

from tests.browser.tour import run_tour

MODEL = """\
import nbdl
from nbdl import nn
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
x = nbdl.ones(2, 3)
"""
ONCE = MODEL + "net(x).sum().backward()"
FOR_EVER = MODEL + "while True:\n    net(x).sum().backward()"
LAYERS = ["net[0]", "net[2]"]


def start(lab, *sources):
    lab.visit(lab.server.write_notebook(*sources))
    lab.run_cell(0)


def test_the_tour(lab):
    run_tour(lab)


def test_the_setting_keeps_the_panel_shut_and_the_palette_opens_it(lab):
    lab.server.set_settings("nbdl:panel", openAutomatically=False)
    start(lab, ONCE + "\nprint('trained')")
    lab.wait_for_output("trained")
    lab.wait_for_kernel()
    expect(lab.panel).to_be_hidden()

    lab.command("apputils:activate-command-palette")
    lab.page.locator(".lm-CommandPalette-input").fill("nbdl")
    lab.page.locator(".lm-CommandPalette-item", has_text="Show the nbdl Panel").click()
    expect(lab.layers).to_have_text(LAYERS)


def test_a_panel_that_the_user_closed_stays_closed(lab):
    start(lab, ONCE, "net(x).mean().backward()\nprint('again')")
    expect(lab.layers).to_have_text(LAYERS)
    lab.page.get_by_role("tab", name="nbdl: graph").click()
    lab.run_cell(1)
    lab.wait_for_output("again")
    lab.wait_for_kernel()
    expect(lab.panel).to_be_hidden()

    lab.command("nbdl:open-panel")
    expect(lab.boxes.filter(has_text="mean")).to_be_visible()
    lab.panel.get_by_role("combobox").select_option(label="cell [1], line 5")
    expect(lab.boxes.filter(has_text="sum")).to_be_visible()


def test_markup_in_names_is_shown_as_text(lab):
    source = """
import nbdl
from nbdl import nn
Odd = type("<u>kind</u>", (nn.Linear,), {"extra_repr": lambda self: "<img src=x>"})
net = nn.Sequential()
net.add_module("<b>name</b>", Odd(2, 2))
net(nbdl.ones(1, 2)).sum().backward()  # <i>line</i>
"""
    start(lab, source)
    expect(lab.layers).to_have_text(["net.<b>name</b>"])
    layer = lab.panel.get_by_role("button", name="net.<b>name</b>", exact=True)
    expect(layer).to_contain_text("<u>kind</u>(<img src=x>)")
    layer.dblclick()
    expect(lab.boxes.filter(has_text="weight")).to_be_visible()
    expect(lab.panel.locator("b, u, i, img")).to_have_count(0)


def test_a_reload_recovers_while_training_and_after_an_interrupt(lab):
    start(lab, FOR_EVER)
    expect(lab.layers).to_have_text(LAYERS)
    lab.page.reload()
    expect(lab.layers).to_have_text(LAYERS)
    expect(lab.status).to_have_attribute("data-live", "true")
    expect(lab.status).not_to_have_text(lab.status.text_content())

    lab.command("notebook:interrupt-kernel")
    expect(lab.status).to_have_attribute("data-live", "false")
    final = lab.status.text_content()
    lab.page.reload()
    expect(lab.panel).to_be_attached()
    lab.command("nbdl:open-panel")
    expect(lab.status).to_have_text(final)
    expect(lab.layers).to_have_text(LAYERS)


def hold_the_layout(page):
    """From the next load on, JupyterLab waits for `release()`, then restores a shut side bar."""
    page.add_init_script(
        """const held = new Promise(resolve => { window.release = resolve; });
        let app;
        Object.defineProperty(window, 'jupyterapp', {
            get: () => app,
            set(value) {
                const { shell } = (app = value);
                const restore = shell.restoreLayout.bind(shell);
                shell.restoreLayout = (mode, restorer, ...rest) => {
                    const fetch = restorer.fetch.bind(restorer);
                    restorer.fetch = async () => {
                        const layout = await fetch();
                        await held;
                        return { ...layout, rightArea: { visible: true, collapsed: true } };
                    };
                    return restore(mode, restorer, ...rest);
                };
            }
        });"""
    )


def test_a_panel_that_is_opened_while_the_page_loads_is_not_shut_by_the_saved_layout(lab):
    hold_the_layout(lab.page)
    lab.page.goto(f"{lab.server.url}lab/workspaces/held?token={lab.server.token}")
    expect(lab.panel).to_be_attached()
    lab.command("nbdl:open-panel")
    lab.page.evaluate("async () => { release(); await jupyterapp.restored; }")
    expect(lab.panel).to_be_visible()


def test_a_restart_empties_the_panel_and_the_next_run_fills_it(lab):
    start(lab, ONCE, ONCE.replace("net", "second"))
    expect(lab.layers).to_have_text(LAYERS)
    lab.page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(lab.panel.get_by_text("Nothing has trained yet")).to_be_visible()
    lab.wait_for_kernel()
    lab.run_cell(1)
    expect(lab.layers).to_have_text(["second[0]", "second[2]"])
    expect(lab.panel.get_by_role("option", include_hidden=True)).to_have_count(1)


def test_the_panel_follows_the_active_notebook(lab):
    first = lab.server.write_notebook(ONCE)
    lab.visit(first)
    lab.run_cell(0)
    expect(lab.layers).to_have_text(LAYERS)

    lab.command("docmanager:open", path=lab.server.write_notebook(""))
    expect(lab.panel.get_by_text("Nothing has trained yet")).to_be_visible()
    example = lab.panel.locator("pre").text_content()
    lab.wait_for_kernel()
    lab.notebook.get_by_role("textbox").first.fill(example)
    lab.run_cell(0)
    expect(lab.layers).to_have_text(["w"])

    lab.command("docmanager:open", path=first)
    expect(lab.layers).to_have_text(LAYERS)


def test_messages_of_another_version_are_not_guessed_at(lab):
    start(lab, "import nbdl, nbdl.notebook.feed\nnbdl.notebook.feed.VERSION = 99\n" + ONCE)
    lab.command("nbdl:open-panel")
    expect(lab.panel.get_by_text("It sends messages of version 99")).to_be_visible()
