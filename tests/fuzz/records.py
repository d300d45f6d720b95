"""Give JupyterLab damaged records and graphs. The page is their only reader, so this needs Chromium.

python -m tests.fuzz.records [INPUTS [SEED]]
"""

import random
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import TimeoutError as Late

from tests.browser import chromium
from tests.browser.lab import open_lab, serve
from tests.fuzz.mutations import ODD, in_bytes, in_json

STORED = Path(__file__).parents[1] / "stored"
SAMPLES = [(STORED / name).read_bytes() for name in ("record-1.nbdl", "record-1.nbdl", "graph-1.json")]
MARKUP = "<i id=planted></i>"
PATIENCE = 20_000

# It starts from a timer, since `evaluate` would wait for ever for a page that hangs.
SHOW = """text => {
    window.outcome = null;
    setTimeout(async () => {
        const { context, content } = jupyterapp.shell.currentWidget;
        const frame = () => new Promise(requestAnimationFrame);
        context.model.fromString('');
        context.model.fromString(text);
        await frame();
        for (const each of content.node.querySelectorAll('.nbdl-box, [role=tab]')) {
            each.checkVisibility() && each.dispatchEvent(new MouseEvent('click', { bubbles: true }));
        }
        await frame();
        const { state } = content.node.querySelector('.nbdl-record-banner').dataset;
        window.outcome = { refused: state === 'unreadable', planted: !!document.getElementById('planted') };
    });
}"""


def damaged(seed, number):
    draws = random.Random(f"record {seed} {number}")
    data = draws.choice(SAMPLES)
    return in_bytes(data, draws) if draws.random() < 0.2 else in_json(data, draws, ODD + [MARKUP] * 8)


def outcome(page, data):
    """Whether it was refused, and what went wrong."""
    errors = []

    def note(error):
        errors.append(error.message)

    page.on("pageerror", note)
    page.evaluate(SHOW, data.decode(errors="replace"))
    seen = page.wait_for_function("window.outcome", timeout=PATIENCE).json_value()
    page.remove_listener("pageerror", note)
    return seen["refused"], errors + ["its text became markup"] * seen["planted"]


def show_a_record(lab):
    (lab.server.folder / "fuzzed.nbdl").write_bytes(SAMPLES[0])
    lab.switch_to("fuzzed.nbdl")
    lab.page.locator(".nbdl-record:visible .nbdl-box").first.wait_for()


def main(inputs=1000, seed=0):
    folder, number, refusals, faults = Path(tempfile.mkdtemp(prefix="nbdl-fuzz-")), 0, 0, set()
    with serve(folder) as server:
        while number < inputs:
            with chromium.launch() as browser, open_lab(browser, server) as lab:
                lab.page.goto(f"{server.url}lab/workspaces/w{number}?token={server.token}")
                lab.page.locator(".jp-Launcher").wait_for()
                show_a_record(lab)
                problems = []
                while number < inputs and problems != ["it hangs"]:
                    data, number = damaged(seed, number), number + 1
                    try:
                        refused, problems = outcome(lab.page, data)
                    except Late:
                        refused, problems = False, ["it hangs"]
                    refusals += refused
                    for problem in set(problems) - faults:
                        (folder / f"{number}.nbdl").write_bytes(data)
                        print(f"{folder / f'{number}.nbdl'}: {problem}", flush=True)
                    faults.update(problems)
    print(f"record: {inputs} inputs, {inputs - refusals} loaded, {len(faults)} kinds of fault")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
