"""A long chain of containers loads whole, and freeing it does not overflow the C stack."""

import collections
import gc
import io
import itertools
import pickle
import subprocess
import sys
import warnings
import weakref

import pytest

import nbdl
from nbdl.base.errors import FallbackWarning
from nbdl.formats import chains
from tests.fuzz.readers import archive, saved

WRAPS = {
    "deque": (lambda inner: collections.deque([inner]), lambda outer: outer[0]),
    "defaultdict": (lambda inner: collections.defaultdict(None, a=inner), lambda outer: outer["a"]),
    "slice": (slice, lambda outer: outer.stop),
}


@pytest.mark.parametrize(("wrap", "unwrap"), WRAPS.values(), ids=WRAPS)
def test_a_long_chain_comes_back_whole_with_one_warning(wrap, unwrap):
    links = [None]
    for _ in range(2 * chains.MOST_LINKS + 5):
        links.append(wrap(links[-1]))
    data = saved(links)
    with pytest.warns(FallbackWarning, match="stays in memory") as caught:
        loaded = nbdl.load(io.BytesIO(data))
    assert (len(caught), len(loaded), loaded[0]) == (1, len(links), None)
    assert all(unwrap(outer) is inner for inner, outer in itertools.pairwise(loaded))


def test_a_wide_table_is_no_chain_and_is_freed():
    rows = {n: collections.deque([collections.deque()]) for n in range(2 * chains.MOST_LINKS)}
    with warnings.catch_warnings(action="error"):
        loaded = nbdl.load(io.BytesIO(saved(collections.defaultdict(None, rows))))
    alive = [weakref.ref(row) for row in loaded.values()]
    del loaded
    gc.collect()
    assert len(alive) == len(rows) and not any(row() is not None for row in alive)


FREE = """
import gc, sys, threading, nbdl
from nbdl.formats import chains

chains.MOST_LINKS = 500
held = [nbdl.load(sys.argv[1])]
gc.collect()
threading.stack_size(2**18)
thread = threading.Thread(target=held.clear)
thread.start()
thread.join()
print("freed")
"""
LENGTH = 20_000
ORDERS = {
    "from the end": range(LENGTH - 1, -1, -1),
    "from the start": range(LENGTH),
    "in short pieces that are then joined": sorted(range(LENGTH), key=lambda n: (n % 100 == 99, -n)),
    "in short pieces, joined from the start": sorted(range(LENGTH), key=lambda n: n if n % 100 == 99 else -n),
}


def assert_freed_on_a_small_stack(opcodes, folder):
    (file := folder / "chain.pt").write_bytes(archive(opcodes))
    done = subprocess.run([sys.executable, "-c", FREE, file], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "freed\n"), done.stderr


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
def test_a_chain_is_freed_on_a_small_stack_however_it_was_linked(order, tmp_path):
    def at(opcode, n):
        return opcode + n.to_bytes(4, "little")

    make = b"".join(b"ccollections\ndeque\n)R" + at(pickle.LONG_BINPUT, n) + b"0" for n in range(LENGTH + 1))
    link = b"".join(at(pickle.LONG_BINGET, n) + at(pickle.LONG_BINGET, n + 1) + b"a0" for n in order)
    assert_freed_on_a_small_stack(make + link + at(pickle.LONG_BINGET, 0), tmp_path)


def test_a_pickled_chain_of_slices_is_freed_on_a_small_stack(tmp_path):
    opcodes = b"cbuiltins\nslice\nq\0" + b"h\0" * LENGTH + b"N" + b"\x85R" * LENGTH + b"\x86"
    assert_freed_on_a_small_stack(opcodes, tmp_path)
