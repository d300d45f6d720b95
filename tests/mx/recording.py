"""Records what real MXNet gives for the cases beside this file, so that the tests need no MXNet.

    micromamba create -p /tmp/mxnet -c conda-forge python=3.8 pip
    /tmp/mxnet/bin/pip install mxnet==1.9.1 'numpy<1.24'
    /tmp/mxnet/bin/python -m tests.mx.recording

To keep the record small, an array of more than eight numbers is kept as four fixed projections of it.
"""

import json
import warnings
from pathlib import Path

import numpy as np

from tests.mx import operators, programs

RECORD = Path(__file__).with_name("recorded.json")


def digest(value):
    """Nested results as plain data."""
    if isinstance(value, dict):
        value = sorted(value.items())
    if isinstance(value, (list, tuple)):
        return [digest(each) for each in value]
    if isinstance(value, (float, np.floating)):
        return float(f"{value:.6g}")
    if isinstance(value, np.generic):
        return value.item()
    if not hasattr(value, "shape"):
        return value
    array = value.asnumpy() if hasattr(value, "asnumpy") else value
    numbers = np.nan_to_num(array.astype(float).ravel(), nan=12345, posinf=54321, neginf=-54321)
    if numbers.size > 8:
        numbers = np.random.RandomState(0).randn(4, numbers.size) @ numbers / numbers.size**0.5
    return [f"{array.dtype.name}{list(array.shape)}", *map(digest, numbers)]


def result_of(mx, name, **options):
    with mx.name.NameManager(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if name in programs.CASES:
            return digest(programs.CASES[name](mx, **options))
        return digest(operators.run(mx, *operators.CASES[name]))


def differences(got, wanted, path=""):
    if isinstance(got, list) and isinstance(wanted, list) and len(got) == len(wanted):
        return [
            line for i, pair in enumerate(zip(got, wanted)) for line in differences(*pair, f"{path}[{i}]")
        ]
    numbers = isinstance(got, (int, float)) and isinstance(wanted, float)
    same = np.isclose(got, wanted, rtol=2e-4, atol=3e-5) if numbers else got == wanted
    return [] if same else [f"{path}: got {got}, and MXNet gives {wanted}"]


def main():
    import mxnet

    assert mxnet.__version__ == "1.9.1" and not mxnet.__name__.startswith("nbdl")
    lines = [
        f"{json.dumps(name)}:{json.dumps(result_of(mxnet, name), separators=(',', ':'))}"
        for name in [*operators.CASES, *programs.CASES]
    ]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
