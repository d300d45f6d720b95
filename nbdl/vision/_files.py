"""Reading and writing image files through Pillow, with errors that name the file."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any

from nbdl.base.errors import error, warn
from nbdl.formats.files import replacing

Source = str | os.PathLike[str]


def missing(what: str, path: Source, kind: type[Exception] = FileNotFoundError) -> Exception:
    message, fix = f"there is no {what} {os.fspath(path)}", ""
    if os.path.islink(path):
        message = f"{os.fspath(path)} is a link to {os.readlink(path)}, which does not exist"
        fix = "restore what it links to, or remove the link"
    elif not os.path.isabs(path):
        fix = f"write the path from the current folder, which is {os.getcwd()}"
    return error(kind, message, fix)


def decoded(source: Source | bytes, upright: bool = False) -> Any:
    """The PIL image in a file, or in a file's bytes, read to its end and turned by its EXIF if `upright`."""
    from PIL import Image, ImageOps

    name = f"of {len(source)} bytes" if isinstance(source, bytes) else os.fspath(source)
    if not isinstance(source, bytes) and not os.path.exists(source):
        raise missing("file", source)
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        kind: type[Exception] = OSError
        fix = "replace or remove the file"
        try:
            image: Any = Image.open(file)
            if Image.MAX_IMAGE_PIXELS and image.width * image.height > Image.MAX_IMAGE_PIXELS:
                warn(
                    f"the image {name} has {image.width}x{image.height} pixels: shrink it, or loading is slow"
                )
            image.load()
        except Image.UnidentifiedImageError:
            file.seek(0)
            start = file.read(24)
            kind = Image.UnidentifiedImageError
            reason = f"it is in no known format, and starts with {start!r}" if start else "it is empty"
        except Image.DecompressionBombError as failure:
            reason, fix = str(failure), "shrink it, or if you trust it set PIL.Image.MAX_IMAGE_PIXELS = None"
        except MemoryError:
            kind, reason, fix = MemoryError, "its pixels do not fit in memory", "shrink or remove it"
        except Exception as failure:  # Each of Pillow's decoders has its own ways to fail.
            reason = str(failure) or type(failure).__name__
        else:
            if upright:
                try:
                    ImageOps.exif_transpose(image, in_place=True)
                except Exception:
                    warn(f"the EXIF data of {name} is damaged, so the image may not be upright")
            return image
    raise error(kind, f"cannot read the image {name}: {reason}", fix)


def write(path: Source, content: bytes) -> None:
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device cannot be replaced.
        Path(path).write_bytes(content)
    else:
        with replacing(path) as draft:
            draft.write_bytes(content)
