"""Transforms that draw nothing. Each keeps the arguments of one function in `functional`."""

from __future__ import annotations

from typing import Any

from nbdl.core import Tensor
from nbdl.vision.transforms import functional as F
from nbdl.vision.transforms._arguments import Fill, InterpolationMode, Mode, Size, mode_of, pair
from nbdl.vision.transforms._base import Transform
from nbdl.vision.transforms._framing import margins


class ToTensor:
    """A PIL image, or an array of shape (H, W, C), as a tensor of shape (C, H, W). Bytes become 0 to 1."""

    def __call__(self, pic: Any) -> Tensor:
        return F.to_tensor(pic)

    def __repr__(self) -> str:
        return "ToTensor()"


class PILToTensor(Transform):
    """A PIL image as a tensor of shape (C, H, W), with its values as they are."""

    def forward(self, pic: Any) -> Tensor:
        return F.pil_to_tensor(pic)


class ToPILImage(Transform):
    """A tensor of shape (C, H, W) or an array of shape (H, W, C) as a PIL image."""

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def forward(self, pic: Any) -> Any:
        return F.to_pil_image(pic, self.mode)


class ConvertImageDtype(Transform):
    """A tensor in another dtype, scaled so that white stays white."""

    def __init__(self, dtype: Any) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, image: Tensor) -> Tensor:
        return F.convert_image_dtype(image, self.dtype)


class Normalize(Transform):
    """`(image - mean) / std` on a tensor of shape (*, C, H, W), with one value a channel or one for all."""

    def __init__(self, mean: Any, std: Any, inplace: bool = False) -> None:
        super().__init__()
        self.mean, self.std, self.inplace = mean, std, inplace

    def forward(self, tensor: Tensor) -> Tensor:
        return F.normalize(tensor, self.mean, self.std, self.inplace)


class Resize(Transform):
    """`size` is (height, width), or the length of the shorter side with the longer at most `max_size`."""

    _resize = staticmethod(F.resize)

    def __init__(
        self,
        size: Size,
        interpolation: Mode = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        pair(size)
        try:
            self.interpolation = mode_of(interpolation)
        except TypeError as failure:
            failure.add_note("  fix: a height and a width go in one tuple, as in Resize((224, 224))")
            raise
        self.size, self.max_size, self.antialias = size, max_size, antialias

    def forward(self, img: Any) -> Any:
        return self._resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """The middle of an image. A smaller one is padded with zeros."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = pair(size)

    def forward(self, img: Any) -> Any:
        return F.center_crop(img, self.size)


class FiveCrop(Transform):
    """A tuple of the four corners and the middle."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = pair(size)

    def forward(self, img: Any) -> tuple[Any, ...]:
        return F.five_crop(img, self.size)


class TenCrop(Transform):
    """A tuple of five crops of the image, and five of its mirror image."""

    def __init__(self, size: Size, vertical_flip: bool = False) -> None:
        super().__init__()
        self.size, self.vertical_flip = pair(size), vertical_flip

    def forward(self, img: Any) -> tuple[Any, ...]:
        return F.ten_crop(img, self.size, self.vertical_flip)


class Pad(Transform):
    """`padding` is one number, (left and right, top and bottom) or (left, top, right, bottom)."""

    def __init__(self, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        margins(padding, padding_mode)
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def forward(self, img: Any) -> Any:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(Transform):
    """The image in grey, in one channel or three."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def forward(self, img: Any) -> Any:
        return F.rgb_to_grayscale(img, self.num_output_channels)
