"""The emulator catches what would go wrong on a GPU, and the stand-in refuses what cannot be captured."""

import sys

import numpy as np
import pytest

import nbdl
from nbdl.base import gpu
from tests.gpu import emulator

SHARED = "__shared__ __align__(16) char room[256]; int* s = (int*)room;"
SOUND = {
    "reverses": f"{SHARED} s[t] = t; __syncthreads(); x[64 * b + t] = s[63 - t];",
    "shuffles": "int v = t; for (int d = 1; d < 32; d *= 2) v += __shfl_xor_sync(0xffffffffu, v, d);"
    "x[64 * b + t] = v;",
    "counts": "atomicAdd((unsigned*)x + t % 2, 1u);",
}
FAULTY = {
    "overruns": ("x[64 * b + t + 1] = 0;", "out of bounds"),
    "overruns_shared": (f"{SHARED} s[t + 1] = 0;", "out of bounds"),
    "misaligns": ("if (!t && !b) *(long long*)(x + 1) = 0;", "misaligned"),
    "forgets_the_barrier": (f"{SHARED} s[t] = t; x[64 * b + t] = s[t & 32];", "in a race"),
    "overwrites_too_soon": (
        f"{SHARED} s[t] = t; __syncthreads(); int v = s[0]; if (t == 63) s[0] = v;",
        "in a race",
    ),
    "syncs_only_its_warp": (f"{SHARED} s[t] = t; __syncwarp(); x[64 * b + t] = s[0];", "in a race"),
    "reads_another_block": ("x[64 * b + t] = 1; __syncthreads(); volatile int v = x[t];", "in a race"),
    "reads_unwritten": (f"{SHARED} x[64 * b + t] = s[t];", "unwritten"),
    "diverges": ("if (t < 40) __syncthreads();", "only some threads of a block"),
    "shuffles_alone": ("if (t % 2) __shfl_xor_sync(0xffffffffu, t, 1);", "only some threads of a warp"),
}


@pytest.fixture(scope="module")
def module():
    if not emulator.is_available():
        pytest.skip("there is no g++")
    bodies = SOUND | {name: body for name, (body, _) in FAULTY.items()}
    head = 'extern "C" __global__ void {}(int* x) {{ int t = threadIdx.x, b = blockIdx.x; {} }}'
    return emulator.Module("\n".join(head.format(*each) for each in bodies.items()))


def run(module, name):
    x = np.zeros((3, 64), np.int32)
    start = x.ctypes.data
    module.launch(name, 3, 64, [np.uint64(start).tobytes()], [(start, start + x.nbytes)])
    return x


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_caught(name, module):
    with pytest.raises(emulator.Fault, match=FAULTY[name][1]):
        run(module, name)


def test_barriers_shuffles_and_atomics(module):
    assert run(module, "reverses").tolist() == [list(range(63, -1, -1))] * 3
    assert run(module, "shuffles").tolist() == [[496] * 32 + [1520] * 32] * 3
    assert run(module, "counts")[0, :3].tolist() == [96, 96, 0]


def test_what_cannot_be_captured_is_refused(machine):
    cupy, x = sys.modules["cupy"], nbdl.ones(2, 2, device="cuda")._data.array
    cublas = cupy.cuda.cublas
    with pytest.raises(RuntimeError, match="default"):
        cupy.cuda.Stream.null.begin_capture()
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        with pytest.raises(NotImplementedError, match="cuBLAS"):
            cublas.gemmEx(*[0] * 19)
        for refused in (
            stream.synchronize,
            lambda: gpu.download(x),
            lambda: cupy.empty(4),
            lambda: x.fill(1),
        ):
            with pytest.raises(AssertionError, match="capturing"):
                refused()
        stream.end_capture()
