"""What `nbdl.watch()` costs a step: `python -m benchmarks.doctor`.

A watched and an unwatched process take turns. The doctor works on few steps, so the figure is the ratio of
the whole times, which leaves none of those steps out.
"""

from __future__ import annotations

import argparse
from statistics import fmean, median

from benchmarks.measure import Effort, race

MODES = ("eager", "compiled", "static", "hybrid")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.doctor", description=__doc__)
    parser.add_argument("--models", nargs="+", default=("mlp", "cnn"))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--seconds", type=float, default=10.0, help="of steps, for each process")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    print("| Model | Step | Unwatched, ms | Watched, ms | Cost | In the median turn |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for model in options.models:
        for mode in options.modes:
            names = [f"nbdl-{mode}", f"nbdl-{mode}-watched"]
            result = race(model, names, options.threads, Effort(options.seconds, 0.1, None), None)
            plain, watched = (result.seconds[name] for name in names)
            if len(set(map(tuple, result.losses.values()))) != 1:
                raise SystemExit(f"watching changed the losses of {model}, {mode}")
            cost, usual = fmean(watched) / fmean(plain) - 1, median(watched) / median(plain) - 1
            times = " | ".join(f"{1000 * fmean(each):.3g}" for each in (plain, watched))
            print(f"| {model} | {mode} | {times} | {cost:.1%} | {usual:.1%} |", flush=True)


if __name__ == "__main__":
    main()
