"""A huge graph and a long run in the inspector, in Chromium: `python -m benchmarks.inspector`."""

from __future__ import annotations

import json
import time

from tests.browser import chromium, scenes
from tests.browser.stage import Stage

HUGE = """\
y = w = torch.ones(4, requires_grad=True)
for _ in range(10_000):
    y = y.sin() * 1.01
y.sum().backward()
"""

# The milliseconds for which an action keeps the page from its next frame.
TIMED = """async () => {
    const start = performance.now();
    ACTION;
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""

ACTIONS = {
    "Receive it and draw it": "JSON.parse(text).forEach(each => emit('msg:custom', each))",
    "Open one of its turns": "$('.nbdl-cell:nth-last-of-type(9)').dispatchEvent(new MouseEvent('click'))",
    "Search, with 10,000 matches": "$('input').value = 'sin'; $('input').dispatchEvent(new Event('input'))",
    "Go to a match": "$('input').dispatchEvent(new KeyboardEvent('keydown', {key: 'Enter', shiftKey: true}))",
}


def huge(stage: Stage) -> None:
    stage.deliver = lambda: None
    start = time.process_time()
    stage.run(scenes.IMPORTS + HUGE)
    text = stage._take()
    seconds = time.process_time() - start
    print(f"| Run and sample 20,001 ops, in the kernel | {seconds:.1f} s, {len(text) / 1e6:.1f} MB |")
    stage.page.evaluate(
        "given => { window.text = given; window.$ = each => document.querySelector(each); }", text
    )
    for name, action in ACTIONS.items():
        print(f"| {name} | {stage.page.evaluate(TIMED.replace('ACTION', action)):.0f} ms |")


def long(stage: Stage) -> None:
    now = [0.0]
    stage.feed._clock = lambda: now[0]
    session = stage.page.context.new_cdp_session(stage.page)

    def tick(number: int) -> None:
        now[0] += 0.001
        if number % 1000 == 0:
            stage.deliver()
        if number in (25_000, 100_000):
            session.send("HeapProfiler.collectGarbage")
            heap = session.send("Runtime.getHeapUsage")["usedSize"] / 1e6
            state = len(json.dumps(stage.feed.request("everything", {}))) / 1e3
            print(f"| After {number:,} steps | {heap:.1f} MB of heap in the page, {state:.0f} kB of state |")

    stage.variables["tick"] = tick
    stage.run(scenes.MLP + "step = torch.compile(step, static=True)")
    stage.run("for number in range(1, 100_001):\n    step(x, y)\n    tick(number)", "b")


def main() -> None:
    print("| What | Measured |\n| --- | --- |")
    with chromium.launch() as browser:
        for measure in (huge, long):
            stage = Stage(browser.new_page(viewport={"width": 370, "height": 900}))
            measure(stage)
            stage.close()


if __name__ == "__main__":
    main()
