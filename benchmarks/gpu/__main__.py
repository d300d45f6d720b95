"""Time training steps on a GPU: nbdl beside torch eager and torch.compile with CUDA graphs.

The exit status is 1 if a contender fails or the losses disagree. A missed target is only reported.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import median

from benchmarks import measure
from benchmarks.gpu.contenders import CONTENDERS, REFEREE
from benchmarks.models import find_model
from benchmarks.process import WorkerFailed
from benchmarks.report import Target, _table

OVER_EAGER = {"tiny": 3, "mlp": 3, "cnn": 1.5, "gpt": 1.5, "lstm": 1.5}
TARGETS = [
    Target(model, "cuda:nbdl-compiled", (rival,), wanted)
    for model, over_eager in OVER_EAGER.items()
    for rival, wanted in (("cuda:torch-eager", over_eager), ("cuda:torch.compile", 1))
]
TOLERANCE, TF32_TOLERANCE = 2e-5, 5e-3
_NAMES = [name.removeprefix("cuda:") for name in CONTENDERS if name != REFEREE]


def disagreements(losses: Mapping[str, Sequence[float]]) -> list[str]:
    """A line for each contender whose losses leave the referee's. torch's own may round to TF32."""
    lines = []
    for name, own in losses.items():
        tolerance = TOLERANCE if "nbdl" in name else TF32_TOLERANCE
        for step, (loss, expected) in enumerate(zip(own, losses[REFEREE], strict=True), start=1):
            if not abs(loss - expected) <= tolerance * abs(expected):
                lines.append(f"{name} has loss {loss:.7f} at step {step}, and {REFEREE} has {expected:.7f}")
                break
    return lines


def race_table(race: measure.Race) -> str:
    rivals = [name for name in ("cuda:torch-eager", "cuda:torch.compile") if name in race.seconds]
    rows = [["contender", "ms a step", "best", *(f"over {name.removeprefix('cuda:')}" for name in rivals)]]
    for name, seconds in race.seconds.items():
        label = name.removeprefix("cuda:") + (f" ({race.variants[name]})" if race.variants[name] else "")
        ratios = (f"{measure.speedup(race.seconds, name, rival):.2f}x" for rival in rivals)
        rows.append([label, f"{median(seconds) * 1e3:.4f}", f"{min(seconds) * 1e3:.4f}", *ratios])
    return _table(rows)


def target_table(timings: Mapping[str, measure.Timings]) -> str:
    rows = [["nbdl-compiled", "wanted", "measured", "result"]]
    for target in TARGETS:
        measured, label = target.measured(timings), f"{target.measurement} over {target.rivals[0][5:]}"
        result = ("-", "not measured")
        if measured is not None:
            result = f"{measured:.2f}x", "met" if measured >= target.speedup else "MISSED"
        rows.append([label, f"{target.speedup:.2f}x", *result])
    return _table(rows)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", default=list(OVER_EAGER), metavar="MODEL", help="as for python -m benchmarks")
    add("--contenders", nargs="+", default=_NAMES, choices=_NAMES, metavar="NAME", help=", ".join(_NAMES))
    add("--seconds", type=float, default=1.5, help="time for each contender's turns (default: 1.5)")
    add("--json", type=Path, metavar="FILE", help="also write every round's time to this file")
    options = parser.parse_args(argv)
    if not options.seconds > 0:
        parser.error(f"--seconds must be positive, got {options.seconds}")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")
    try:
        for model in options.models:
            find_model(model)
    except ValueError as failure:
        parser.error(str(failure))
    return options


def _gpu_name() -> str:
    """Raises if nbdl or torch has no GPU."""
    import torch

    import nbdl

    name = nbdl.cuda.get_device_name(nbdl.empty(0, device="cuda").device)
    if not torch.cuda.is_available():
        raise RuntimeError(f"torch {torch.__version__} finds no GPU; install a CUDA build of it")
    return f"{name}, torch {torch.__version__}"


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    try:
        print(name := _gpu_name(), flush=True)
    except (ImportError, RuntimeError) as missing:
        print(f"error: {missing}", file=sys.stderr)
        return 1
    contenders = [*(f"cuda:{each}" for each in dict.fromkeys(options.contenders)), REFEREE]
    races, problems = {}, []
    for model in options.models:
        print(f"\n{model}: {find_model(model)}", flush=True)
        try:
            # The cores are for the compilers. A step itself keeps one busy.
            race = measure.race(
                model,
                contenders,
                min(os.cpu_count() or 1, 8),
                measure.Effort(options.seconds, 0.1, None),
                None,
            )
        except WorkerFailed as failure:
            problems.append(f"{model}: {failure}; choose the others with --contenders")
            continue
        races[model], lines = race, disagreements(race.losses)
        problems += [f"{model}: {line}" for line in lines]
        print(f"\n{race_table(race)}\n\nLosses {'DISAGREE' if lines else 'agree'}.", flush=True)
    print(f"\n{target_table({model: race.seconds for model, race in races.items()})}")
    if options.json:
        results = {"gpu": name, "models": {model: asdict(race) for model, race in races.items()}}
        options.json.write_text(json.dumps({**results, "problems": problems}, indent=1) + "\n")
    for line in problems:
        print(f"error: {line}", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
