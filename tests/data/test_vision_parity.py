"""Transforms and models against results that torchvision 0.29 stored."""

import ast
import copy
import io
import pickle

import numpy as np
import pytest
from PIL import Image

import nbdl
from nbdl import vision
from nbdl.vision import transforms as T
from nbdl.vision.transforms import functional as F
from nbdl.vision.transforms import v2
from nbdl.vision.tv_tensors import Mask
from tests.data import vision_cases as cases

STORED = np.load(cases.STORED)
PICTURE = Image.fromarray(cases.PIXELS)


@pytest.mark.parametrize("case", cases.CASES, ids=lambda case: case[:60])
def test_a_seed_gives_torchvisions_pixels_and_next_number(case):
    values, forms = STORED[case], iter(ast.literal_eval(STORED[f"forms of {case}"].item().decode()))
    for kind in cases.CASES[case]:
        for seed in cases.SEEDS:
            result, following = cases.transformed(nbdl, vision, case, kind, seed)
            assert (str(result.dtype), result.shape) == next(forms)
            expected, (drawn,), values = np.split(values, [result.size, result.size + 1])
            # A blended byte that lies halfway between two levels can round either way.
            blends = "Augment" in case or (kind == "bytes" and ("Resize" in case or "Perspective" in case))
            margin = 1 if blends and result.dtype == np.uint8 else 1e-5
            np.testing.assert_allclose(result.ravel(), expected, rtol=0, atol=margin, err_msg=kind)
            assert following == drawn
    assert values.size == 0


def test_signatures_are_torchvisions():
    assert cases.signatures(vision, cases.public_names()) == STORED["signatures"].tolist()


@pytest.mark.parametrize("case", cases.MODELS)
def test_a_seed_gives_torchvisions_model_and_gradients(case):
    np.testing.assert_allclose(cases.trained(nbdl, vision, case), STORED[case], rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("name", cases.LAYOUTS)
def test_state_dicts_have_torchvisions_keys_and_shapes(name, monkeypatch):
    for draw in "kaiming_normal_", "kaiming_uniform_", "normal_":
        monkeypatch.setattr(nbdl.nn.init, draw, lambda *args, **kwargs: None)  # Millions of unread numbers.
    assert cases.layout(getattr(vision.models, name)()) == STORED[name]


@pytest.mark.parametrize(
    ("call", "kind", "complaint"),
    [
        (lambda: T.Resize(224, 224), TypeError, r"Resize\(\(224, 224\)\)"),
        (lambda: T.Resize((1, 2, 3)), ValueError, "1 or 2 value"),
        (lambda: T.Resize(0), ValueError, "positive size"),
        (lambda: T.Resize(4)(cases.PIXELS), TypeError, "got ndarray"),
        (lambda: T.Resize(4, Image.LANCZOS)(nbdl.ones(1, 8, 8)), ValueError, "before ToTensor"),
        (lambda: T.Resize((4, 4), max_size=9)(PICTURE), ValueError, "one number"),
        (lambda: T.Compose(T.ToTensor()), TypeError, "list of transforms"),
        (lambda: T.Compose([T.ToTensor]), TypeError, r"call it: ToTensor\(\)"),
        (lambda: T.RandomCrop(9)(PICTURE), ValueError, r"at least \(9, 9\), got \(8, 11\)"),
        (lambda: T.RandomErasing(0)(PICTURE), TypeError, r"ToTensor\(\) before"),
        (lambda: T.RandomHorizontalFlip(50), ValueError, "probability"),
        (lambda: T.ColorJitter(hue=0.6), ValueError, "hue"),
        (lambda: T.ColorJitter(0.5)(nbdl.ones(8, 11, 3)), TypeError, r"got \(8, 11, 3\)"),
        (lambda: T.Pad(1, padding_mode="wrap"), ValueError, "padding_mode"),
        (lambda: T.Pad(1, (1, 2))(PICTURE), ValueError, "1 or 3 value"),
        (lambda: T.ToPILImage()(nbdl.ones(8, 11, 3)), ValueError, r"\(C, H, W\)"),
        (lambda: T.ToPILImage()(nbdl.ones(3, 2, 2).long()), TypeError, "int64"),
        (lambda: F.convert_image_dtype(nbdl.ones(1), nbdl.int32), RuntimeError, "too few digits"),
        (lambda: v2.RandomCrop(2)(PICTURE, Mask(nbdl.ones(5, 5))), ValueError, "of one size"),
        (lambda: v2.ToDtype({})(nbdl.ones(2, 2)), ValueError, "no entry for Tensor"),
        (lambda: v2.Resize(4)(cases.PIXELS), TypeError, "got ndarray"),
        (lambda: v2.RandAugment()(PICTURE, Mask(PICTURE)), TypeError, "no mask"),
        (lambda: v2.MixUp(num_classes=2)(nbdl.ones(3, 4, 4), 1), ValueError, "the loader's batch"),
        (lambda: T.TrivialAugmentWide()(nbdl.ones(3, 4, 4)), TypeError, "before ToTensor"),
        (lambda: T.ToTensor()(nbdl.ones(3, 4, 4)), TypeError, "a tensor already"),
        (lambda: vision.io.read_image(__file__), RuntimeError, "parity.py: it is in no known format"),
        (lambda: vision.io.read_image("none.png"), RuntimeError, "no file none.png"),
        (lambda: vision.io.encode_png(nbdl.ones(3, 2, 2)), RuntimeError, "save_image"),
        (lambda: vision.models.vgg16(weights="DEFAULT", num_classes=3), ValueError, r"classifier\[6\] = "),
        (lambda: vision.models.get_model("vit_b_16"), ValueError, "nbdl lacks.*resnet18"),
        (lambda: vision.utils.make_grid([PICTURE]), TypeError, "got Image"),
        (lambda: vision.utils.save_image(nbdl.ones(8, 5, 5), io.BytesIO()), TypeError, r"\(N, 1, H, W\)"),
        (lambda: vision.models.resnet18(weights="IMAGENET1K_V2"), KeyError, "IMAGENET1K_V1"),
        (lambda: vision.models.resnet18(pretrained=True, num_classes=3), ValueError, "model.fc = "),
    ],
)
def test_a_mistake_is_named(call, kind, complaint):
    with pytest.raises(kind, match=complaint):
        call()


def test_weights_have_torchvisions_addresses():
    assert cases.published(vision.models) == STORED["published"]


def test_densenets_old_keys_are_renamed(monkeypatch):
    old = ["features.denseblock1.denselayer10.norm.1.bias", "features.transition1.norm.bias"]
    monkeypatch.setattr(vision.models._weights.Weights, "get_state_dict", lambda *_: dict.fromkeys(old))
    new = vision.models.DenseNet121_Weights.DEFAULT.get_state_dict()
    assert list(new) == ["features.denseblock1.denselayer10.norm1.bias", old[1]]


def test_what_would_quietly_spoil_a_picture_or_a_mask_warns():
    with pytest.warns(match="undo Normalize"):
        T.ToPILImage()(nbdl.full((3, 2, 2), -0.5))
    with pytest.warns(match="tv_tensors.Mask"):
        v2.RandomHorizontalFlip()(PICTURE, Mask(PICTURE).long())


def test_images_and_masks_pass_through_workers_and_keep_their_class():
    mask = Mask(nbdl.ones(8, 11))
    assert {type(x) for x in (mask.to(nbdl.int64), mask.clone(), mask.detach(), copy.deepcopy(mask))} == {
        Mask
    }
    samples = [v2.ToImage()(PICTURE, mask)] * 2
    images, masks = next(iter(nbdl.utils.data.DataLoader(samples, 2, num_workers=1)))
    assert (images.shape, masks.shape, type(masks)) == ((2, 3, 8, 11), (2, 8, 11), nbdl.Tensor)
    assert type(pickle.loads(pickle.dumps(mask))) is Mask
    assert v2.Lambda(lambda x: x + 1, Mask)(PICTURE, mask)[1].min() == 2
    assert type(v2.ToPureTensor()(v2.Identity()(mask))) is nbdl.Tensor


def test_v2_resizes_bytes_as_pillow_does_also_when_compiled():
    image = T.PILToTensor()(PICTURE)
    for size in (3, 4), (8, 29), (13, 11), (1, 7):
        expected, resized = (
            T.PILToTensor()(PICTURE.resize(size[::-1], Image.BILINEAR)),
            v2.Resize(size)(image),
        )
        assert (resized.int() - expected).abs().max() <= 1
        assert nbdl.equal(nbdl.compile(v2.Resize(size))(image[None])[0], resized)


def test_saved_transforms_come_back_as_their_own_set(tmp_path):
    steps = nbdl.nn.Sequential(T.Resize(4), v2.Resize(4), v2.ToDtype(nbdl.float32))
    nbdl.save([steps, Mask(PICTURE)], tmp_path / "steps")
    loaded, mask = nbdl.load(tmp_path / "steps")
    assert [*map(type, loaded), type(mask)] == [T.Resize, v2.Resize, v2.ToDtype, Mask]


def test_io_reads_sixteen_bits_palettes_and_orientations(tmp_path):
    Image.fromarray(np.array([[7, 60_000]], np.uint16)).save(path := tmp_path / "a.png")
    assert vision.io.read_image(path, "RGB").tolist() == [[[7, 60_000]]] * 3
    (labels := Image.fromarray(np.array([[0, 2]], np.uint8))).putpalette([9] * 9)
    (exif := Image.Exif())[274] = 6
    labels.save(path, exif=exif)
    assert vision.io.decode_image(vision.io.read_file(path)).tolist() == [[[0, 2]]]
    assert vision.io.read_image(path, apply_exif_orientation=True).tolist() == [[[0], [2]]]
    vision.io.write_jpeg(nbdl.full((1, 8, 8), 50, dtype=nbdl.uint8), path, 100)
    assert vision.io.decode_jpeg([vision.io.read_file(path)])[0].unique().tolist() == [50]


def test_transforms_print_pickle_and_keep_their_input():
    steps = T.Compose([T.RandomApply([T.Resize(4)], 1), T.RandomErasing(1), T.Normalize(0, 2)])
    assert "        Resize(size=4, interpolation=bilinear, max_size=None, antialias=True)\n" in repr(steps)
    assert repr(pickle.loads(pickle.dumps(steps))) == repr(copy.deepcopy(steps)) == repr(steps)
    image = nbdl.ones(3, 4, 4)
    nbdl.manual_seed(0)
    assert steps(image).unique().tolist() == [0, 0.5] and image.min() == 1


def test_gradients_pass_through_the_transforms_of_tensors():
    def chain(x):
        x = F.rotate(F.pad(x, 1, padding_mode="reflect"), 20, T.InterpolationMode.BILINEAR)
        return F.gaussian_blur(F.center_crop(F.resize(x, 3), (4, 2)), 3)

    assert nbdl.autograd.gradcheck(chain, nbdl.rand(1, 3, 3, dtype=nbdl.float64, requires_grad=True))


def test_sixteen_bit_pixels_keep_their_values():
    picture = Image.fromarray(np.array([[7, 60_000]], np.uint16))
    assert T.ToTensor()(picture).tolist() == T.PILToTensor()(picture).tolist() == [[[7, 60_000]]]


def test_save_image_rounds_and_a_failed_save_keeps_the_old_file(tmp_path):
    path = tmp_path / "grid.PNG"
    vision.utils.save_image(nbdl.tensor([-1, 0.5, 2.0]).view(3, 1, 1, 1).requires_grad_(), path, padding=0)
    with pytest.raises(KeyError):
        vision.utils.save_image(nbdl.ones(2, 2), path, "no such format")
    with pytest.raises(TypeError, match="divide by 255"):
        vision.utils.save_image(T.PILToTensor()(PICTURE), path)
    with Image.open(path) as saved:
        assert (saved.format, np.asarray(saved).tolist()) == ("PNG", [[[0] * 3, [128] * 3, [255] * 3]])
    assert list(tmp_path.iterdir()) == [path]
