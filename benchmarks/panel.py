"""What the panel and the doctor cost a step, in JupyterLab in Chromium: `python -m benchmarks.panel`.

Two kernels take turns at the same cell. One is as `import nbdl` leaves it, and in the other nbdl never hooks
into IPython. The browser and the server share the kernels' cores, as they do on a laptop.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
from pathlib import Path

from tests.browser import chromium
from tests.browser.lab import Lab, open_lab, serve

MODES = ("eager", "compile", "static", "hybrid")

UNHOOKED = "get_ipython()._nbdl_hooks = None\n"

SETUP = """\
import contextlib, time
import nbdl
from benchmarks.contenders import _adam, _module, _plain_step
from benchmarks.models import find_model

nbdl.set_num_threads({threads})
model, x, y = _module(nbdl, find_model({model!r}))
plain = _plain_step(nbdl, model, _adam(nbdl, model))
steps = dict(eager=plain, hybrid=plain, compile=nbdl.compile(plain), static=nbdl.compile(plain, static=True))
hybrid = nbdl.hybrid()
"""

TRAIN = """\
step, count, start = steps[{mode!r}], 0, time.perf_counter()
with hybrid if {mode!r} == "hybrid" else contextlib.nullcontext():
    while time.perf_counter() < start + {seconds}:
        step(x, y)
        count += 1
print((time.perf_counter() - start) / count)
"""

# Gives what the cell printed, and how often the panel's count of steps changed meanwhile.
EXECUTE = """async ([path, code]) => {
    const notebook = [...jupyterapp.shell.widgets('main')].find(widget => widget.context?.path === path);
    const panel = document.querySelector('[data-nbdl-panel]');
    const seen = new Set();
    const observer = new MutationObserver(() => {
        const status = panel.querySelector('.nbdl-status[data-live=true]');
        return status && seen.add(status.textContent);
    });
    observer.observe(panel, { subtree: true, childList: true, characterData: true });
    let printed = '';
    const future = notebook.sessionContext.session.kernel.requestExecute({ code }, true, { cellId: 'cell' });
    future.onIOPub = ({ content }) => { printed += content.name === 'stdout' ? content.text : ''; };
    const { content } = await future.done;
    observer.disconnect();
    if (content.status !== 'ok') throw new Error(`${content.ename}: ${content.evalue}`);
    return [printed, seen.size];
}"""


def measure(lab: Lab, plain: str, watched: str, mode: str, seconds: float, rounds: int) -> str:
    def train(notebook: str, seconds: float) -> tuple[float, int]:
        printed, updates = lab.page.evaluate(EXECUTE, [notebook, TRAIN.format(mode=mode, seconds=seconds)])
        return float(printed), updates

    for notebook in (plain, watched):
        train(notebook, 1.0)
    times: dict[str, list[float]] = {plain: [], watched: []}
    rates = []
    for turn in range(rounds):
        for notebook in (plain, watched) if turn % 2 else (watched, plain):
            step, updates = train(notebook, seconds)
            times[notebook].append(step)
            rates += [updates / seconds] * (notebook == watched)
    costs = sorted(a / b - 1 for a, b in zip(times[watched], times[plain], strict=True))
    figures = [f"{1000 * statistics.median(each):.3g}" for each in times.values()]
    figures += [f"{statistics.median(costs):.1%}", f"{costs[0]:.0%} to {costs[-1]:.0%}"]
    return f"| {mode} | {' | '.join(figures)} | {statistics.median(rates):.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.panel", description=__doc__)
    parser.add_argument("--model", default="mlp")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--seconds", type=float, default=10.0, help="how long a cell trains")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--closed", action="store_true", help="keep the panel closed, so that nothing is drawn"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, serve(Path(home)) as server, chromium.launch() as browser:
        server.set_settings("nbdl:panel", openAutomatically=not options.closed)
        with open_lab(browser, server) as lab:
            plain = server.write_notebook("")
            lab.visit(plain)
            watched = lab.open("")
            lab.command("notebook:enter-command-mode")  # as after Shift+Enter, with no cursor that blinks
            setup = SETUP.format(model=options.model, threads=options.threads)
            lab.page.evaluate(EXECUTE, [plain, UNHOOKED + setup])
            lab.page.evaluate(EXECUTE, [watched, setup])
            print("| Step | Unwatched, ms | Watched, ms | Cost | Over the rounds | Updates a second |")
            print("| --- | ---: | ---: | ---: | ---: | ---: |")
            for mode in options.modes:
                print(measure(lab, plain, watched, mode, options.seconds, options.rounds), flush=True)


if __name__ == "__main__":
    main()
