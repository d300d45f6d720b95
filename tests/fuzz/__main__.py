"""Give the readers damaged files, under a cap on memory and time.

    python -m tests.fuzz --inputs 20000 --seed 1 [READER ...]

An input that shows a fault is kept in the folder that is printed, as is one that ends the process.
"""

import argparse
import contextlib
import faulthandler
import io
import os
import random
import shutil
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

from tests.fuzz.caps import SECONDS, Fault, capped
from tests.fuzz.mutations import in_bytes
from tests.fuzz.readers import READERS, spelled

LONGEST_MESSAGE = 2000


def attempt(reader, path, data, expected=None):
    """Whether it loaded. Raises on a fault."""
    path.write_bytes(data)
    faulthandler.dump_traceback_later(30 * SECONDS, exit=True, file=sys.__stderr__)  # for a loop in C
    try:
        with capped(), contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            value = reader.read(path)
    except reader.errors as failure:
        message = str(failure)
        # A RecursionError is a RuntimeError, and an error from NumPy or Python names no file.
        named = path.name.partition(".")[0] in message.partition("\n  at ")[0]
        if not named or len(message) > LONGEST_MESSAGE or isinstance(failure, RecursionError):
            raise
        message.encode()
        return False
    finally:
        faulthandler.cancel_dump_traceback_later()
    if expected is not None and spelled(value) != expected:
        raise Fault("it loaded as another value")
    return True


def fuzz(name, inputs, seed, folder):
    reader, faults, loaded = READERS[name], {}, 0
    path = folder / name / reader.name
    path.parent.mkdir()
    samples = []
    for data in reader.samples():
        assert attempt(reader, path, data), f"{name} refuses a sound file"
        samples.append((data, spelled(reader.read(path)) if reader.summed else None))
    for number in range(inputs):
        draws = random.Random(f"{name} {seed} {number}")
        data, expected = draws.choice(samples)
        if draws.random() < 0.35:
            data = in_bytes(data, draws)
        else:
            data, expected = reader.restructure(data, draws), None
        try:
            loaded += attempt(reader, path, data, expected)
        except KeyboardInterrupt:
            raise
        except BaseException as failure:
            frames = traceback.extract_tb(failure.__traceback__)
            place = ([each for each in frames if f"{os.sep}nbdl{os.sep}" in each.filename] or frames)[-1]
            anywhere = isinstance(failure, RecursionError | MemoryError)
            kind = type(failure), None if anywhere else (place.filename, place.lineno)
            if kind not in faults:
                faults[kind] = folder / f"{name}-{number}"
                faults[kind].write_bytes(data)
                print(f"{faults[kind]}: {failure!a:.300} at {place.filename}:{place.lineno}", flush=True)
    print(f"{name}: {inputs} inputs, {loaded} loaded, {len(faults)} kinds of fault", flush=True)
    return len(faults)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__.partition("\n")[0])
    parser.add_argument(
        "readers", nargs="*", metavar="READER", help=f"of {', '.join(READERS)}; NAME=N gives one N inputs"
    )
    parser.add_argument("--inputs", type=int, default=2000, help="for each reader")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="nbdl-fuzz-"))
    print(folder, flush=True)
    faulthandler.enable()
    with contextlib.chdir(folder):
        asked = (each.partition("=") for each in options.readers or READERS)
        faults = sum(fuzz(name, int(n or options.inputs), options.seed, folder) for name, _, n in asked)
    if not faults:
        shutil.rmtree(folder)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
