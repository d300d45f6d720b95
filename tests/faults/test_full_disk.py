"""Every writer, when files cannot grow. A limit on their size stands in for the disk."""

import contextlib
import errno
import gzip
import hashlib
import http.server
import json
import os
import resource
import sys
import threading

import nbformat
import pytest

import nbdl
from nbdl import mx, nn
from nbdl.cli import lab, main
from nbdl.compiler.cpu import cache
from nbdl.notebook.record import Record
from nbdl.vision import _download
from nbdl.vision.utils import save_image

REASON = os.strerror(errno.EFBIG)


@pytest.fixture
def full(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would keep a truncated file
    monkeypatch.setattr(os, "fsync", lambda _: None)

    @contextlib.contextmanager
    def full(size=20):
        earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, earlier[1]))
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, earlier)

    return full


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def gluon():
    net = mx.gluon.nn.Dense(2, in_units=2)
    net.initialize(), net.hybridize(), net(mx.nd.ones((1, 2)))
    return net


WRITERS = {
    "save": lambda: nbdl.save(nbdl.randn(99), "out"),
    "onnx": lambda: nbdl.onnx.export(nn.Linear(2, 2), (nbdl.ones(1, 2),), "out"),
    "image": lambda: save_image(nbdl.rand(3, 9, 9), "out.png"),
    "arrays": lambda: mx.nd.save("out", [mx.nd.random.uniform(shape=99)]),
    "symbol": lambda: (mx.sym.var("a") + 1).save("out"),
    "gluon": lambda: gluon().export("out"),
    "trainer": lambda: mx.gluon.Trainer(gluon().collect_params(), "adam").save_states("out"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_old_file_stays_and_the_error_names_it(name, full, tmp_path):
    WRITERS[name]()
    before = contents(tmp_path)
    with pytest.raises(OSError, match=REASON) as caught, full():
        WRITERS[name]()
    assert caught.value.errno == errno.EFBIG and "out" in str(caught.value) and "room" in caught.value.fix
    assert contents(tmp_path) == before


def test_onnx_weights_are_not_replaced_without_their_graph(full, tmp_path):
    def export():
        model = nn.Sequential(nn.Linear(16, 16), *(nn.Tanh() for _ in range(60)))
        nbdl.onnx.export(model, (nbdl.ones(1, 16),)).save("out", external_data=True)

    export()
    before = contents(tmp_path)
    with pytest.raises(OSError, match=REASON), full(len(before["out.data"])):
        export()
    assert contents(tmp_path) == before


@pytest.mark.parametrize("fails", ["checkpoint", "metrics"])
def test_a_run_keeps_its_checkpoint_and_whole_lines_and_goes_on(fails, full, tmp_path):
    def train(steps):
        run = nbdl.Run("run", {"total": (total := nbdl.zeros(999))}, progress=False)
        for _ in run.steps(steps):
            run.log(total=total.add_(1)[0])
        return total[0].item()

    train(2)
    before = contents(tmp_path)
    room = len(before["metrics.jsonl"]) + (10 if fails == "metrics" else 500)
    with pytest.raises(OSError, match=f"folder .*run: .*{REASON}") as caught, full(room):
        train(4)
    after = contents(tmp_path)
    assert "room" in caught.value.fix and after.pop("metrics.jsonl").endswith(b"\n")
    assert after == {name: data for name, data in before.items() if name != "metrics.jsonl"}
    assert train(4) == 4
    assert [json.loads(line)["total"] for line in contents(tmp_path)["metrics.jsonl"].splitlines()] == [
        1,
        2,
        3,
        4,
    ]


def test_a_record_warns_once_and_the_training_goes_on(full, tmp_path):
    record = Record("run.nbdl", ["train.py"], dict)
    before = contents(tmp_path)
    with pytest.warns(RuntimeWarning, match=f"out of date: {REASON}") as caught, full(), record:
        nbdl.ones(2, requires_grad=True).sum().backward()
    assert len(caught) == 1 and contents(tmp_path) == before


def test_the_commands_say_so_and_leave_nothing(full, tmp_path, capsys):
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("print(1)")]), "in.ipynb")
    with full():
        assert main(["export", "in.ipynb", "-o", "out.py"]) != 0
        with pytest.raises(lab.LabError, match=REASON):
            lab.copy_notebooks(tmp_path)
    assert f"'out.py': {REASON}" in capsys.readouterr().err and list(contents(tmp_path)) == ["in.ipynb"]


@pytest.mark.parametrize("front", ["vision", "gluon"])
def test_a_download_blames_the_disk_and_does_not_try_again(front, full, tmp_path, monkeypatch):
    data, asked = gzip.compress(plain := bytes(999)), []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200), self.end_headers(), self.wfile.write(data)

        def log_message(self, *_):
            asked.append(self.path)

    def download():
        if front == "gluon":
            return mx.gluon.utils.download(url, "out")
        expected = _download.Resource(len(plain), hashlib.sha256(plain).hexdigest())
        _download.download([url, url], tmp_path / "out", expected, show=False)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/out"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            with pytest.raises(RuntimeError, match=REASON) as caught, full():
                download()
            assert "room" in caught.value.fix and len(asked) == 1 and not contents(tmp_path)
            download()
        finally:
            server.shutdown()
    assert contents(tmp_path) == {"out": data}


def test_the_code_cache_says_once_why_it_keeps_nothing(full, tmp_path, monkeypatch):
    monkeypatch.setenv("NBDL_CACHE_DIR", str(tmp_path))
    key = cache.key_of("a")
    with pytest.warns(RuntimeWarning, match=f"not cached in .*{REASON}") as caught, full():
        cache.store(key, b"code"), cache.store(key, b"code")
    assert len(caught) == 1 and not any(contents(tmp_path).values())
    (inside := tmp_path / "code" / key[0] / key / "mine").mkdir(parents=True)
    with pytest.warns(RuntimeWarning, match="not empty"):
        cache.store(key, b"code")
    assert cache.load(key) is None
    inside.rmdir()
    cache.store(key, b"code")
    assert cache.load(key) == b"code"
