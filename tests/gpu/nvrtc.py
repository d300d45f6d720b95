"""NVIDIA's compiler, from its wheel. It needs no GPU and no driver."""

import ctypes
import functools
import importlib.metadata


@functools.cache
def library():
    """None if no wheel is installed."""
    for wheel in "nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12":
        try:
            files = importlib.metadata.files(wheel) or []
        except importlib.metadata.PackageNotFoundError:
            continue
        # NVRTC opens its built-ins by their bare name, which is found once they are loaded.
        for start in "libnvrtc-builtins.so", "libnvrtc.so":
            loaded = [ctypes.CDLL(str(each.locate())) for each in files if each.name.startswith(start)]
        return loaded[0] if loaded else None
    return None


def _fetch(nvrtc, program, what):
    size = ctypes.c_size_t()
    assert not nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    assert not nvrtc[f"nvrtcGet{what}"](program, buffer)
    return buffer.raw


def compile_for(architecture, source, options):
    """The machine code and the compiler's messages. The options are followed by those that CuPy adds."""
    nvrtc, program = library(), ctypes.c_void_p()
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    if (major.value, minor.value) < (12, 9):  # it has no quicker mode
        options = [each for each in options if not each.startswith("-Ofc")]
    given = [
        *options,
        "-ftz=true",
        f"-arch={architecture}",
        "--device-as-default-execution-space",
    ]
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None)
    try:
        status = nvrtc.nvrtcCompileProgram(
            program, len(given), (ctypes.c_char_p * len(given))(*map(str.encode, given))
        )
        log = _fetch(nvrtc, program, "ProgramLog").decode().rstrip("\0")
        assert not status, log[:4000]
        return _fetch(nvrtc, program, "CUBIN"), log
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
