"""Calls whose results torchvision decides. With it installed, this writes them to `vision_cases.npz`:

python -m tests.data.vision_cases
"""

import inspect
import io
import random
from pathlib import Path

import numpy as np
from PIL import Image

STORED = Path(__file__).with_suffix(".npz")
PIXELS = np.random.default_rng(0).integers(256, size=(8, 11, 3), dtype=np.uint8)
PIXELS[0, :3] = [[0], [90], [255]]  # Greys have no hue.
KINDS = {
    "RGB": lambda fw: Image.fromarray(PIXELS),
    "L": lambda fw: Image.fromarray(PIXELS[:, :6, 0]),
    "bytes": lambda fw: fw.tensor(PIXELS).permute(2, 0, 1),
    "batch": lambda fw: fw.tensor(np.stack([PIXELS[:7, :5], PIXELS[1:, 6:]]) / np.float32(255)).permute(
        0, 3, 1, 2
    ),
}
READ_MODES = "UNCHANGED", "RGB"
PICTURES, TENSORS = ("RGB", "L"), ("bytes", "batch")

_ANY = [
    "T.Resize(4)",
    "T.Resize((3, 13), antialias=True)",
    "T.Resize(4, Mode.BICUBIC, max_size=5)",
    "T.Resize([5, 3], Mode.NEAREST)",
    "T.Resize([5, 3], Mode.NEAREST_EXACT)",
    "T.CenterCrop(4)",
    "T.CenterCrop((2, 14))",
    "T.Pad((1, 0, -2, 2), fill=1)",
    "T.Pad((2, 0), padding_mode='reflect')",
    "T.Pad((1, -3, 0, 2), padding_mode='symmetric')",
    "T.Pad(1, padding_mode='edge')",
    "T.Grayscale()",
    "T.RandomGrayscale(0.5)",
    "T.RandomCrop(4, padding=2)",
    "T.RandomCrop((8, 3), pad_if_needed=True, fill=1)",
    "T.RandomResizedCrop(4)",
    "T.RandomResizedCrop(3, scale=(0.9, 1), ratio=(3, 4))",
    "T.Compose([T.RandomHorizontalFlip(), T.RandomVerticalFlip(0.7), T.Lambda(F.vflip)])",
    "T.RandomApply([T.CenterCrop(2)], 0.6)",
    "T.RandomChoice([T.CenterCrop(2), T.CenterCrop(3)], [1, 2])",
    "T.RandomOrder([T.Pad(1), T.CenterCrop(3)])",
    "T.RandomRotation(80)",
    "T.RandomRotation((10, 50), Mode.BILINEAR, expand=True, fill=1)",
    "T.RandomRotation(30, center=(1, 2))",
    "T.RandomAffine(30, (0.2, 0.3), (0.7, 1.3), (-9, 9, -20, 20))",
    "T.RandomAffine(0, shear=20, interpolation=Mode.BILINEAR, center=(2, 1), fill=1)",
    "T.ColorJitter(0.4, 0.4, 0.4)",
    "T.ColorJitter(hue=0.5)",
    "T.GaussianBlur((3, 5))",
    "lambda x: F.crop(x, -1, 3, 3, 10)",
    "lambda x: F.rotate(F.crop(x, 0, 0, 3, 5), 90, expand=True)",
    "lambda x: F.rotate(x, 20, Mode.BILINEAR)",
    "lambda x: [*F.get_dimensions(x), *F.get_image_size(x)]",
    "T.RandomPerspective(0.6, 0.8)",
    "T.RandomPerspective(p=1, fill=1)",
    "v2.RandomPerspective(p=0.8)",
    "T.Compose([T.RandomInvert(), T.RandomAdjustSharpness(2, 0.8)])",
    "T.RandomAutocontrast(0.8)",
    "lambda x: F.adjust_gamma(x, 0.7, 1.1)",
    "lambda x: np.stack([*T.TenCrop((2, 1))(x), *T.FiveCrop((2, 1))(x)])",
    "v2.RGB()",
    "v2.RandomCrop((8, 3), pad_if_needed=True)",
    "v2.RandomChoice([v2.CenterCrop(2), v2.CenterCrop(3)], [1, 2])",
    "v2.RandomOrder([v2.Pad(1), v2.CenterCrop(3)])",
    "v2.Compose([v2.ToImage(), v2.ToDtype(fw.float32, scale=True), v2.RandomResizedCrop(3), "
    "v2.RandomApply([v2.RandomHorizontalFlip(), v2.ColorJitter(0.3, 0.3)], 0.8), v2.RandomRotation(20), "
    "v2.RandomAffine(9, (0.3, 0.3)), v2.RandomErasing(), v2.Normalize([0.5], [0.2])])",
]
_OF_PICTURES = [
    "T.ToTensor()",
    "T.PILToTensor()",
    "T.Resize(4, Image.LANCZOS)",
    "T.Grayscale(3)",
    "lambda x: F.to_tensor(F.pad(x.convert('1'), 1, padding_mode='edge').convert('1'))",
    "lambda x: F.pad(x.convert('P'), 1, padding_mode='reflect').convert('RGB')",
    "lambda x: F.pil_to_tensor(F.pad(x.convert('RGBA'), 1, (1, 2, 3, 4)))",
]
_OF_TENSORS = [
    "T.Resize(3, antialias=False)",
    "T.ConvertImageDtype(fw.int16)",
    "T.ConvertImageDtype(fw.float64)",
    "T.RandomErasing(0.8, value=(1, 0, 1))",
    "lambda x: T.RandomErasing(1, value='random')(x.float())",
    "lambda x: T.ToPILImage()(x.reshape(-1, *x.shape[-2:])[:3])",
    "lambda x: vision.utils.make_grid([*x.reshape(-1, 1, *x.shape[-2:])[..., :2, :3]], 2, 1, pad_value=1)",
    "lambda x: vision.utils.make_grid(x.float()[..., :2, :3], normalize=True, scale_each=True)",
    "lambda x: vision.utils.make_grid(x.float()[..., :2, :3], normalize=True, value_range=(0.2, 0.9))",
]
_OF_BYTES = [
    "lambda x: vision.models.ResNet50_Weights.DEFAULT.transforms()(x.float() / 255)[:, ::50, ::50]",
    "lambda x: np.append(*vision.datasets.FakeData(9, (1, 2, 3), random_offset=4)[5])",
]
_OF_LEVELS = [
    "T.Compose([T.RandomPosterize(3), T.RandomSolarize(100)])",
    "lambda x: T.RandomEqualize(1)(F.pad(x, 7, padding_mode='reflect'))",
    "lambda x: np.stack([T.RandAugment(magnitude=17)(F.resize(x, (6, 6), Mode.NEAREST)) for _ in range(12)])",
    "lambda x: np.stack([T.TrivialAugmentWide()(F.resize(x, (6, 6), Mode.NEAREST)) for _ in range(24)])",
]
_OF_PICTURES += [
    "lambda x: np.stack([v2.RandAugment()(F.center_crop(x, 5)) for _ in range(6)])",
    "lambda x: np.stack([v2.TrivialAugmentWide()(F.center_crop(x, 5)) for _ in range(9)])",
    "lambda x: flat(v2.Compose([v2.RandomCrop(4), v2.ColorJitter(0.4), v2.ToImage()])(x, x, 7))",
    *(
        f"lambda x: flat([vision.io.decode_image(file(fw, x, {kind}), m) for m in READ_MODES])"
        for kind in ("'PNG'", "'JPEG'")
    ),
    "lambda x: vision.io.decode_png(file(fw, x.convert('LA'), 'PNG'), vision.io.ImageReadMode.RGB_ALPHA)",
]
_OF_BYTES += [
    "lambda x: flat(v2.Compose([v2.RandomResizedCrop(5, interpolation=0), v2.RandomHorizontalFlip(), "
    "v2.RandomRotation(40), v2.RandomInvert(), v2.ToDtype(fw.float32, True)])(x, mask(vision, x), 3))",
    "lambda x: flat(v2.Compose([v2.Resize((5, 7)), v2.RandomAffine(20, interpolation=Mode.BILINEAR), "
    "v2.Normalize([1], [2]), v2.RandomCrop(6, 2, fill={vision.tv_tensors.Mask: 9, 'others': 1})])"
    "({'x': x / 255, 'y': [mask(vision, x)]}))",
    "lambda x: flat(v2.ToDtype({vision.tv_tensors.Image: fw.float32, vision.tv_tensors.Mask: fw.int16, "
    "'others': None}, True)(v2.ToImage()(x), mask(vision, x), x))",
    "lambda x: flat([v2.functional.resize(mask(vision, x), 3), v2.functional.vflip(mask(vision, x))])",
    "lambda x: flat(v2.MixUp(num_classes=3)(x[:, None, :3, :3] / 255, fw.tensor([2, 0, 1])))",
    "lambda x: flat(v2.CutMix(num_classes=3, alpha=0.7)([x[:, None], fw.tensor([2, 0, 1])]))",
    "lambda x: vision.utils.draw_segmentation_masks(x, x > 170)",
    "lambda x: vision.utils.draw_segmentation_masks(x / 255, x[:2] > 170, 0.3, ['teal', (9, 99, 199)])",
    "lambda x: vision.io.decode_png(vision.io.encode_png(x))",
    "lambda x: vision.models.EfficientNet_B0_Weights.DEFAULT.transforms()(x / 255)[:, ::50, ::50]",
]
CASES = {
    **dict.fromkeys(_OF_LEVELS, ("RGB", "bytes")),
    **dict.fromkeys(_ANY, tuple(KINDS)),
    **dict.fromkeys(_OF_PICTURES, PICTURES),
    **dict.fromkeys(_OF_TENSORS, TENSORS),
    **dict.fromkeys(_OF_BYTES, ("bytes",)),
}
SEEDS = range(3)
MODELS = [
    "models.resnet18(num_classes=4)",
    "models.ResNet(models.resnet.Bottleneck, [1, 2, 2, 1], 4, True, 2, 8, [False, True, False])",
    "models.mobilenet_v3_small(num_classes=4, dropout=0)",
    "models.efficientnet_b0(num_classes=4, dropout=0)",
    "models.DenseNet(4, (2, 3), 8, 2, num_classes=4)",
]
LAYOUTS = [
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnext50_32x4d",
    "vgg13_bn",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "densenet121",
]


def file(fw, image, format):
    image.save(encoded := io.BytesIO(), format)
    return fw.tensor(list(encoded.getvalue()), dtype=fw.uint8)


def mask(vision, image):
    return vision.tv_tensors.Mask(image[0].long() // 50)


def flat(sample):
    """Every value of a sample, with each part's size, item size and class."""
    if isinstance(sample, dict | list | tuple):
        return np.concatenate(
            [flat(part) for part in (sample.values() if isinstance(sample, dict) else sample)]
        )
    values = np.asarray(sample)
    return np.append(values, [*values.shape, values.itemsize, len(type(sample).__name__)]).astype(np.float32)


def published(models):
    from nbdl.vision.models import list_models

    names = list_models()
    return np.array(
        str(
            [
                (
                    name,
                    models.get_model_weights(name).DEFAULT.url,
                    models.get_model_weights(name).IMAGENET1K_V1.url,
                )
                for name in names
            ]
        ).encode()
    )


def transformed(fw, vision, case, kind, seed):
    """The result, and the next random number, which shows that as many were drawn."""
    T = vision.transforms
    names = {"T": T, "F": T.functional, "v2": T.v2, "Mode": T.InterpolationMode, "vision": vision, "fw": fw}
    transform = eval(case, {**globals(), **names})
    fw.manual_seed(seed), random.seed(seed)
    return np.asarray(transform(KINDS[kind](fw))), fw.rand(1).item()


def trained(fw, vision, case):
    """A new model's scores, and the size of each gradient."""
    fw.manual_seed(0)
    model = eval(case, {"models": vision.models})
    scores = model(fw.randn(3, 3, 40, 36))
    scores.square().sum().backward()
    return np.array(scores.flatten().tolist() + [each.grad.norm().item() for each in model.parameters()])


def layout(model):
    return np.array(
        "\n".join(f"{key} {tuple(each.shape)}" for key, each in model.state_dict().items()).encode()
    )


def signature(function):
    """The arguments' names, with the defaults that are plain values."""
    return ", ".join(
        f"{name}={each.default}" if isinstance(each.default, int | float | str | tuple | None) else name
        for name, each in inspect.signature(function).parameters.items()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    )


def signatures(vision, names):
    return [f"{name}({signature(eval(name, vars(vision).copy()))})" for name in names]


def public_names():
    from nbdl import vision
    from nbdl.vision.transforms import v2  # noqa: F401

    modules = ["datasets", "transforms", "transforms.functional", "utils", "io"]
    names = [f"{module}.{name}" for module in modules for name in eval(module, vars(vision).copy()).__all__]
    names += [
        "models.ResNet",
        "models.resnet.BasicBlock",
        "models.resnet.Bottleneck",
        "transforms.v2.ToDtype",
    ]
    return [name for name in names if not name.endswith(("Digits", "functional", "Mode"))]


def write():
    import torch
    import torchvision.transforms.v2

    stored = {"signatures": np.array(signatures(torchvision, public_names()))}
    for case, kinds in CASES.items():
        results = [transformed(torch, torchvision, case, kind, seed) for kind in kinds for seed in SEEDS]
        stored[case] = np.concatenate([np.append(*each).astype(np.float32) for each in results])
        stored[f"forms of {case}"] = np.array(str([(str(x.dtype), x.shape) for x, _ in results]).encode())
    stored |= {case: trained(torch, torchvision, case) for case in MODELS}
    stored |= {name: layout(getattr(torchvision.models, name)()) for name in LAYOUTS}
    stored["published"] = published(torchvision.models)
    np.savez_compressed(STORED, **stored)


if __name__ == "__main__":
    write()
