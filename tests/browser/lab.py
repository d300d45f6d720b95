"""Driving `nbdl lab` and a page of it."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]

PATIENCE = 120
"""Seconds after which waiting counts as a hang. Nothing waits this long when it works."""

expect.set_options(timeout=PATIENCE * 1000)

OPTIONS = [
    "--no-browser",
    "--allow-root",
    "--ip=127.0.0.1",
    "--port=0",
    "--LabApp.expose_app_in_browser=True",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]


class Server:
    def __init__(self, url, token, folder, settings):
        self.url, self.token, self.folder, self._settings = url, token, folder, settings

    def write_notebook(self, *sources):
        name = f"{uuid.uuid4().hex[:8]}.ipynb"
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(notebook, self.folder / name)
        return name

    def set_settings(self, plugin, **values):
        package, name = plugin.split(":")
        path = self._settings / package / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))


@contextmanager
def serve(home, command=None, environment=None, homeless=False, **account):
    """Run `nbdl lab` with `home` for its folders. With no `command`, run the checkout and its bundle.

    A `homeless` one is told of no folders, and has to make its own. `home` should then be its TMPDIR.
    """
    environment = dict(os.environ if environment is None else environment)
    for name in ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]:
        if not homeless:
            environment[name] = str(home / name.lower())
    if command is None:
        command = [sys.executable, "-m", "nbdl"]
        (home / "first/labextensions").mkdir(parents=True)
        (home / "first/labextensions/nbdl").symlink_to(ROOT / "extension/bundle")
        environment["JUPYTER_PATH"] = str(home / "first")
        # The environment may have another checkout installed.
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), environment.get("PYTHONPATH")]))
    log = home / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "lab", *OPTIONS],
            cwd=home,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            **account,
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while "Use Control-C to stop" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        folders = next(home.glob("nbdl-jupyter-*")) if homeless else home
        described = folders / f"jupyter_runtime_dir/jpserver-{process.pid}.json"
        while not (described.exists() and described.read_text().rstrip().endswith("}")):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        info = json.loads(described.read_text())
        settings = folders / (
            "jupyterlab_settings_dir" if homeless else "jupyter_config_dir/lab/user-settings"
        )
        server = Server(info["url"], info["token"], home / "nbdl-notebooks", settings)
        server.set_settings("@jupyterlab/apputils-extension:notification", fetchNews="false")
        yield server
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


class Lab:
    """One page of JupyterLab."""

    def __init__(self, page, server):
        self.page, self.server = page, server
        self.panel = page.locator("[data-nbdl-panel]")
        self.status = self.panel.locator(".nbdl-status")
        self.boxes = self.panel.locator(".nbdl-box .nbdl-name")
        self.layers = self.panel.locator(".nbdl-gradients .nbdl-name")
        self.loss = self.panel.locator(".nbdl-loss-value")
        self.notebook = page.locator(".jp-NotebookPanel:visible")

    def visit(self, notebook=None):
        """Open `notebook` in a workspace of its own, or go where `nbdl lab` sends its user."""
        path = f"lab/workspaces/{uuid.uuid4().hex}/tree/{notebook}" if notebook else ""
        self.page.goto(f"{self.server.url}{path}?token={self.server.token}")
        self.wait_for_kernel()

    def open(self, *sources):
        """Open a new notebook in this page, which is much quicker than `visit`."""
        name = self.server.write_notebook(*sources)
        self.switch_to(name)
        self.wait_for_kernel()
        return name

    def switch_to(self, name):
        self.command("docmanager:open", path=name)
        self.page.wait_for_function(
            "name => jupyterapp.shell.currentWidget?.context?.path === name", arg=name
        )

    def close_all(self):
        self.page.evaluate(
            """async () => {
                for (const widget of [...jupyterapp.shell.widgets('main')].filter(each => each.context)) {
                    widget.dispose();
                }
                await jupyterapp.serviceManager.sessions.shutdownAll();
            }"""
        )

    def wait_for_kernel(self):
        self.page.wait_for_function(
            """() => {
                const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel;
                return kernel?.connectionStatus === 'connected' && kernel.status === 'idle';
            }"""
        )
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def command(self, name, **arguments):
        """Start a command. It may still be running when this returns."""
        self.page.evaluate(
            "([name, args]) => { jupyterapp.commands.execute(name, args); }", [name, arguments]
        )

    def run_cell(self, index):
        self.page.evaluate(
            "index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index; }", index
        )
        self.command("notebook:run-cell")

    def run_to_end(self, *indices):
        """Run cells one after another, whether or not they fail."""
        self.page.evaluate(
            """async indices => {
                for (const index of indices) {
                    jupyterapp.shell.currentWidget.content.activeCellIndex = index;
                    await jupyterapp.commands.execute('notebook:run-cell');
                }
            }""",
            indices,
        )

    def cell(self, index):
        return self.notebook.locator(f'.jp-Cell[data-windowed-list-index="{index}"]')

    def wait_for_output(self, pattern):
        """The first match of `pattern` in the notebook's outputs, including those scrolled out of sight."""
        found = self.page.wait_for_function(
            r"""pattern => {
                const { cells } = jupyterapp.shell.currentWidget.model.toJSON();
                const outputs = cells.flatMap(cell => cell.outputs ?? []);
                const text = outputs.flatMap(output => output.traceback ?? output.text ?? []).join('\n');
                return text.replace(/\x1b\[[0-9;]*m/g, '').match(new RegExp(pattern, 's'))?.[0];
            }""",
            arg=pattern,
            polling=100,
        )
        return found.json_value()


@contextmanager
def open_lab(browser, server, **context_options):
    context = browser.new_context(**{"viewport": {"width": 1400, "height": 900}, **context_options})
    context.set_default_timeout(PATIENCE * 1000)
    page = context.new_page()
    page.on("dialog", lambda dialog: dialog.accept())
    try:
        yield Lab(page, server)
    finally:
        headers = {"Authorization": f"token {server.token}"}
        page.close()
        for session in context.request.get(f"{server.url}api/sessions", headers=headers).json():
            context.request.delete(f"{server.url}api/sessions/{session['id']}", headers=headers)
        context.close()
