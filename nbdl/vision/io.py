"""Image files as tensors of shape (C, H, W), through Pillow."""

from __future__ import annotations

import enum
import os
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from nbdl import core
from nbdl.base import dtypes
from nbdl.base.errors import error
from nbdl.core import Tensor
from nbdl.vision._files import Source, decoded, missing, write
from nbdl.vision.transforms._conversion import planes_of, to_pil_image

__all__ = [
    "ImageReadMode",
    "decode_image",
    "decode_jpeg",
    "decode_png",
    "encode_jpeg",
    "encode_png",
    "read_file",
    "read_image",
    "write_file",
    "write_jpeg",
    "write_png",
]


class ImageReadMode(enum.Enum):
    """The channels that an image is converted to."""

    UNCHANGED = 0
    GRAY = 1
    GRAY_ALPHA = 2
    RGB = 3
    RGB_ALPHA = 4


_IN_PILLOW = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def _channels(mode: ImageReadMode | str) -> int:
    name = mode.name if isinstance(mode, ImageReadMode) else str(mode).upper().replace("RGBA", "RGB_ALPHA")
    if name not in ImageReadMode.__members__:
        raise error(KeyError, f"expected one of {', '.join(ImageReadMode.__members__)} as mode, got {mode!r}")
    return int(ImageReadMode[name].value)


def _bytes_of(data: Tensor) -> bytes:
    if not isinstance(data, Tensor) or data.dtype is not dtypes.uint8 or data.dim() != 1:
        got = (
            f"{data.dtype} of shape {tuple(data.shape)}" if isinstance(data, Tensor) else type(data).__name__
        )
        raise error(RuntimeError, f"expected a file's bytes as a 1-d uint8 tensor, got {got}")
    return data.cpu().numpy().tobytes()


def _as_tensor(content: bytes) -> Tensor:
    return core.tensor(np.frombuffer(content, np.uint8))


def _decode(source: Source | Tensor, mode: ImageReadMode | str, upright: bool, format: str = "") -> Tensor:
    channels = _channels(mode)
    try:
        image = decoded(source if isinstance(source, str | os.PathLike) else _bytes_of(source), upright)
    except OSError as failure:
        # torchvision raises RuntimeError, and loops that skip bad files catch that.
        raise error(
            RuntimeError, vars(failure).get("summary", str(failure)), vars(failure).get("fix", "")
        ) from None
    if format and image.format.replace("MPO", "JPEG") != format:
        raise error(RuntimeError, f"expected a {format} image, got {image.format}", "use decode_image")
    if image.mode[0] in "IF":  # One channel of more than 8 bits, which Pillow's conversions would cut off.
        grey = planes_of(image, "decode_image")
        opaque = np.full_like(grey, 1 if image.mode == "F" else 2**16 - 1)
        return core.tensor(
            np.concatenate([grey] * (3 if channels > 2 else 1) + [opaque] * (channels in (2, 4)))
        )
    if channels or image.mode == "1":
        image = (image.convert("RGBA") if "transparency" in image.info else image).convert(
            _IN_PILLOW[channels or 1]
        )
    planes = planes_of(image, "decode_image")
    return core.tensor(255 - planes if image.mode == "CMYK" and "adobe" in image.info else planes)


def decode_image(
    input: Tensor | Source,
    mode: ImageReadMode | str = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
) -> Tensor:
    """The image at a path, or in a tensor of a file's bytes. It is uint8, or int32 if it has 16 bits."""
    return _decode(input, mode, apply_exif_orientation)


def read_image(
    path: Source, mode: ImageReadMode | str = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    """The older name of `decode_image`."""
    return _decode(path, mode, apply_exif_orientation)


def decode_png(
    input: Tensor, mode: ImageReadMode | str = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    return _decode(input, mode, apply_exif_orientation, "PNG")


def decode_jpeg(
    input: Tensor | list[Tensor],
    mode: ImageReadMode | str = ImageReadMode.UNCHANGED,
    device: Any = "cpu",
    apply_exif_orientation: bool = False,
) -> Any:
    if isinstance(input, list):
        return [decode_jpeg(each, mode, device, apply_exif_orientation) for each in input]
    return _decode(input, mode, apply_exif_orientation, "JPEG").to(device)


def _encoded(image: Tensor, format: str, **options: int) -> bytes:
    if image.dtype is not dtypes.uint8 or image.dim() != 3 or len(image) not in (1, 3):
        message = f"expected a uint8 image of shape (1 or 3, H, W), got {image.dtype} of {tuple(image.shape)}"
        raise error(RuntimeError, message, "for floats from 0 to 1, use utils.save_image")
    to_pil_image(image).save(file := BytesIO(), format, **options)
    return file.getvalue()


def encode_png(input: Tensor, compression_level: int = 6) -> Tensor:
    if not 0 <= compression_level <= 9:
        raise error(RuntimeError, f"expected a compression_level from 0 to 9, got {compression_level}")
    return _as_tensor(_encoded(input, "PNG", compress_level=compression_level))


def encode_jpeg(input: Tensor | list[Tensor], quality: int = 75) -> Any:
    if not 1 <= quality <= 100:
        raise error(ValueError, f"expected a quality from 1 to 100, got {quality}")
    if isinstance(input, list):
        return [encode_jpeg(each, quality) for each in input]
    return _as_tensor(_encoded(input, "JPEG", quality=quality))


def write_png(input: Tensor, filename: Source, compression_level: int = 6) -> None:
    write_file(filename, encode_png(input, compression_level))


def write_jpeg(input: Tensor, filename: Source, quality: int = 75) -> None:
    write_file(filename, encode_jpeg(input, quality))


def read_file(path: Source) -> Tensor:
    """The file's bytes, as a uint8 tensor."""
    if not os.path.exists(path):
        raise missing("file", path, RuntimeError)
    return _as_tensor(Path(path).read_bytes())


def write_file(filename: Source, data: Tensor) -> None:
    write(filename, _bytes_of(data))
