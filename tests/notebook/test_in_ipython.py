"""`import nbdl` in a real kernel, and in IPython without one."""

import os
import re
import subprocess
import sys

import pytest
from jupyter_client.manager import start_new_kernel

from nbdl.notebook.protocol import TARGET, VERSION

TRAIN = "nbdl.ones(2, requires_grad=True).sum().backward()"
MISTAKE = "model = nbdl.nn.Linear(3, 2)\nmodel(nbdl.ones(4, 5))"
OBSERVERS = "from nbdl.base import events; print(sum(type(o).__name__ == 'Feed' for o in events.observers))"


class Frontend:
    def __init__(self, client):
        self.client = client

    def send(self, kind, content, metadata=None):
        """Send a request, and return what the kernel publishes while it handles it."""
        request = self.client.session.msg(kind, content, metadata=metadata)
        self.client.shell_channel.send(request)
        published = []
        while True:
            message = self.client.get_iopub_msg(timeout=120)
            if message["parent_header"].get("msg_id") == request["header"]["msg_id"]:
                if message["content"].get("execution_state") == "idle":
                    return published
                published.append(message)

    def run(self, code, cell_id="cell"):
        content = {"code": code, "silent": False, "store_history": True, "stop_on_error": False}
        return self.send("execute_request", content, {"cellId": cell_id} if cell_id else {})

    def ask(self, name, command="nbdl", **args):
        content = {"seq": 1, "type": "request", "command": command, "arguments": {"name": name, "args": args}}
        self.client.control_channel.send(self.client.session.msg("debug_request", content))
        return self.client.get_control_msg(timeout=120)["content"]

    def text(self, code, cell_id="cell"):
        published = self.run(code, cell_id)
        parts = [part["text"] for part in of_kind("stream", published)]
        parts += ["\n".join(part["traceback"]) for part in of_kind("error", published)]
        return re.sub(r"\x1b\[[0-9;]*m", "", "".join(parts)).strip()


def of_kind(kind, messages):
    return [message["content"] for message in messages if message["msg_type"] == kind]


@pytest.fixture
def frontend(tmp_path):
    manager, client = start_new_kernel(env={**os.environ, "IPYTHONDIR": str(tmp_path)}, cwd=tmp_path)
    yield Frontend(client)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_the_importing_cell_is_already_watched(frontend):
    frontend.run("1")
    published = frontend.run(f"import nbdl\n{TRAIN}", "second")
    (opened,) = of_kind("comm_open", published)
    assert (opened["target_name"], opened["data"]) == (TARGET, {"version": VERSION})
    first, *_, last = (message["data"]["updates"][0] for message in of_kind("comm_msg", published))
    assert (first["live"], last["live"]) == (True, False)
    source = {"label": "cell [2], line 2", "text": TRAIN, "cell": "second", "line": 2}
    assert source.items() <= last["source"].items()

    asked = frontend.send("comm_msg", {"comm_id": opened["comm_id"], "data": {"request": "everything"}})
    assert of_kind("comm_msg", asked)[0]["data"]["updates"] == [last]

    assert not of_kind("comm_open", frontend.run("nbdl.notebook.attach()"))
    assert frontend.text(OBSERVERS) == "1"


def test_requests_are_answered_while_a_cell_runs(frontend):
    frontend.run(f"import nbdl, time\n{TRAIN}")
    frontend.client.execute("print('started', flush=True)\nwhile True: time.sleep(0.01)")
    while frontend.client.get_iopub_msg(timeout=120)["msg_type"] != "stream":
        pass
    assert [update["passes"] for update in frontend.ask("everything")["body"]["updates"]] == [1]
    refused = frontend.ask("nonsense")
    assert not refused["success"] and "'nonsense'" in refused["message"]
    assert frontend.ask("", command="debugInfo")["body"]["isStarted"] is False, "the debugger still answers"


def test_an_error_is_pushed_even_if_a_magic_swallows_it(frontend):
    def pushed(code):
        messages = [each["data"] for each in of_kind("comm_msg", frontend.run(code))]
        last = [message["problems"] for message in messages if "problems" in message][-1]
        return [(problem["message"].split(":")[0], problem["sites"][0]["line"]) for problem in last]

    frontend.run("import nbdl")
    assert pushed(MISTAKE) == [("RuntimeError", 1)]
    assert pushed("%%capture\n\nmissing") == [("NameError", 3)]
    assert pushed("1") == []


def test_a_run_ends_with_its_cell_however_the_cell_ends(frontend):
    frontend.run("import nbdl")
    for code in [
        f"{TRAIN}\nraise KeyboardInterrupt",
        f"%%capture\n{TRAIN}",
        f"import asyncio\nawait asyncio.sleep(0)\n{TRAIN}",
    ]:
        updates = [message["data"]["updates"][0] for message in of_kind("comm_msg", frontend.run(code))]
        *running, last = (update["live"] for update in updates)  # a slow cell sends more than one
        assert set(running) == {True} and not last, code
        assert updates[-1]["source"]["cell"] == "cell"


def test_nothing_watches_a_headless_run(frontend):
    published = frontend.run(f"import nbdl\n{TRAIN}", cell_id=None)
    assert [message["msg_type"] for message in published] == ["status", "execute_input"]
    assert frontend.text(OBSERVERS, cell_id=None) == "0"


def test_an_editor_that_closes_the_comm_is_left_alone_until_a_new_page_comes(frontend):
    (opened,) = of_kind("comm_open", frontend.run("import nbdl"))
    frontend.send("comm_close", {"comm_id": opened["comm_id"], "data": {}})
    assert [message["msg_type"] for message in frontend.run(TRAIN)] == ["status", "execute_input"]
    assert frontend.text(OBSERVERS) == "0"

    frontend.client.session.session = "another page"
    published = frontend.run(TRAIN)
    assert len(of_kind("comm_open", published)) == 1 and of_kind("comm_msg", published)


def test_errors_name_cells_and_show_only_the_user_s_frames(frontend):
    frontend.run("def apply(layer, x):\n    return layer(x)")
    frontend.run("import nbdl\nmodel = nbdl.nn.Linear(3, 2)")
    text = frontend.text("x = nbdl.ones(4, 5)\napply(model, x)")
    assert re.findall(r"^(?:Cell|File) \S+", text, re.M) == ["Cell In[3],", "Cell In[1],"]
    assert "at cell [1], line 2" in text and "made at cell [2], line 2" in text

    frontend.run("%xmode Verbose")
    assert "module.py" in frontend.text("apply(model, x)")

    # An error that nbdl did not mean to raise keeps the frames that a bug report needs.
    frontend.run("%xmode Context")
    assert "sites.py" in frontend.text("nbdl.base.sites.resolve((1, 2))")


def test_terminal_ipython_gets_cell_numbers_and_no_observer(tmp_path):
    program = f"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance(colors="nocolor")
for cell in {["import nbdl", TRAIN, MISTAKE, OBSERVERS]!r}:
    shell.run_cell(cell, store_history=True)
"""
    environment = {**os.environ, "IPYTHONDIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert "at cell [3], line 2" in output and "module.py" not in output
    assert output.split()[-1] == "0"


def test_importing_ipython_without_a_shell_attaches_nothing():
    program = "import sys, IPython, nbdl; print('nbdl.notebook.hooks' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
