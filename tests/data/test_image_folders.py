"""Folders of images as people have them, and the mistakes made with them."""

import io
import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import nbdl
from nbdl.utils.data import ConcatDataset, DataLoader, Dataset, Subset, random_split
from nbdl.vision import transforms as T
from nbdl.vision.datasets import ImageFolder
from nbdl.vision.datasets.folder import default_loader, pil_loader

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

GREYS = np.array([[0, 60, 120], [180, 240, 255]], np.uint8)
GREY = Image.fromarray(GREYS)
NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(24, 24, 3), dtype=np.uint8))


def encoded(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def fill(root, files):
    files = files if isinstance(files, dict) else dict.fromkeys(files, encoded(GREY))
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def with_alpha(colour, alpha):
    return Image.merge("RGBA", [colour] * 3 + [alpha])


DEEP = GREYS.astype(np.uint16) * 257
BLACK, WHITE = Image.new("L", (3, 2), 0), Image.new("L", (3, 2), 255)
SAME_PICTURE = {
    "grey": lambda: encoded(GREY),
    "grey with alpha": lambda: encoded(Image.merge("LA", [GREY, BLACK])),
    "16 bits": lambda: encoded(Image.fromarray(DEEP)),
    "16 bits, big-endian": lambda: encoded(
        Image.frombytes("I;16B", (3, 2), DEEP.byteswap().tobytes()), "TIFF"
    ),
    "16 bits, PGM": lambda: b"P5 3 2 65535\n" + DEEP.astype(">u2").tobytes(),
    "floats": lambda: encoded(Image.fromarray(GREYS / np.float32(255)), "TIFF"),
    "palette": lambda: encoded(GREY.convert("RGB").quantize(6)),
    "palette with alphas": lambda: encoded(GREY.convert("RGB").quantize(6), transparency=bytes([9, 99])),
    "RGBA": lambda: encoded(with_alpha(GREY, GREY)),
    "white on nothing": lambda: encoded(with_alpha(WHITE, GREY)),
    "black on nothing": lambda: encoded(with_alpha(BLACK, Image.fromarray(255 - GREYS))),
    "CMYK": lambda: encoded(GREY.convert("CMYK"), "TIFF"),
    "several frames": lambda: encoded(GREY, "TIFF", save_all=True, append_images=[BLACK]),
}


@pytest.mark.parametrize("kind", SAME_PICTURE)
def test_every_kind_of_file_gives_the_same_picture(tmp_path, kind):
    image, _ = ImageFolder(fill(tmp_path, {"猫/é.PNG": SAME_PICTURE[kind]()}))[0]
    np.testing.assert_array_equal(image, np.dstack([GREYS] * 3))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_photograph_is_turned_upright(tmp_path, format):
    upright = np.kron(GREYS, np.ones((8, 8), np.uint8))
    stored = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    stored += [upright.T, np.rot90(upright), upright[::-1, ::-1].T, np.rot90(upright, -1)]
    for orientation, pixels in enumerate(stored, 1):
        (exif := Image.Exif())[274] = orientation
        options = {"lossless": True} if format == "WEBP" else {}
        fill(tmp_path, {"a": encoded(Image.fromarray(pixels), format, exif=exif, **options)})
        np.testing.assert_allclose(np.asarray(default_loader(tmp_path / "a"))[..., 0], upright, atol=2)
        assert format == "TIFF" or pil_loader(tmp_path / "a").size == pixels.shape[::-1]


def test_a_cmyk_jpeg_keeps_its_colour(tmp_path):
    fill(tmp_path, {"a": encoded(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG")})
    assert default_loader(tmp_path / "a").getpixel((3, 3)) == (255, 0, 0)


def test_links_are_followed_but_not_in_circles(tmp_path):
    root = fill(tmp_path, ["set/a/1.png", "set/a/@eaDir/1.png", "set/__pycache__/x", "far/b/2.png"]) / "set"
    links = {"b": "../far/b", "a/again": ".", "a/up": "..", "a/top": "../..", "a/3.png": "1.png"}
    for name, target in (links | {"a/4.png": "gone.png", "b/back": root}).items():
        (root / name).symlink_to(target)
    folder = ImageFolder(root)
    found = [(os.path.relpath(path, root), label) for path, label in folder.samples]
    assert found == [("a/1.png", 0), ("a/3.png", 0), ("a/4.png", 0), ("b/2.png", 1)]
    with pytest.raises(FileNotFoundError, match=r"4\.png is a link to gone\.png"):
        folder[2]
    (root / "ab").symlink_to("unplugged")
    with pytest.warns(match="ab is a broken link"):
        ImageFolder(root)


def test_a_name_in_no_encoding_loads(tmp_path):
    folder = ImageFolder(fill(tmp_path, [os.fsdecode(b"caf\xe9/\xff.png")]), T.ToTensor())
    assert next(iter(DataLoader(folder, num_workers=1)))[0].shape == (1, 3, 2, 3)


def claiming(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return encoded(GREY)[:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded(GREY)[33:]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs", "no known format, and starts with b'version"),
        (encoded(NOISE, "JPEG")[:-200], "truncated"),
        (claiming(50_000), "2500000000 pixels(.|\n)*MAX_IMAGE_PIXELS"),
    ],
    ids=["empty", "text", "cut", "enormous"],
)
def test_a_bad_image_is_named_and_the_pass_goes_on(tmp_path, content, complaint, workers):
    fill(tmp_path, {"a/bad.jpg": content, "a/good.png": encoded(GREY)})
    batches = iter(DataLoader(ImageFolder(tmp_path, T.ToTensor()), num_workers=workers))
    with pytest.raises(OSError, match=rf"cannot read the image .*bad\.jpg: .*{complaint}"):
        next(batches)
    assert len(list(batches)) == 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "PPM"])
def test_damage_gives_a_picture_or_an_error_with_the_name(tmp_path, format, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10**5)
    (exif := Image.Exif())[274] = 6
    whole, chance, refused = encoded(NOISE, format, exif=exif), np.random.default_rng(0), 0
    for _ in range(60):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[chance.integers(100, size=2)] = chance.integers(256, size=2)
        fill(tmp_path, {"hurt": damaged.tobytes()})
        try:
            assert default_loader(tmp_path / "hurt").mode == "RGB"
        except OSError as failure:
            assert "hurt" in str(failure)
            refused += 1
    assert refused


def test_a_very_large_image_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4)
    with pytest.warns(Image.DecompressionBombWarning), pytest.warns(match=r"big\.png has 3x2 pixels"):
        ImageFolder(fill(tmp_path, ["a/big.png"]))[0]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("length", [30, 900], ids=["in the header", "in the pixels"])
def test_a_cut_image_is_named_in_a_dataset_of_the_users(tmp_path, workers, length):
    class Own(Dataset):
        def __getitem__(self, index):
            with Image.open(tmp_path / "cut.jpg") as image:
                return T.ToTensor()(image)

    fill(tmp_path, {"cut.jpg": encoded(NOISE, "JPEG")[:length]})
    with pytest.raises(OSError, match=r"while loading Own\[7\], from .*cut\.jpg"):
        list(DataLoader(Subset(Own(), [7]), num_workers=workers))


def test_images_that_make_no_batch_are_named(tmp_path):
    fill(tmp_path, {"a/wide.png": encoded(GREY), "b/square.png": encoded(NOISE)})

    def batch(*steps, **options):
        folder = ImageFolder(tmp_path, T.Compose([*steps, T.ToTensor()]), **options)
        return list(DataLoader(Subset(ConcatDataset([folder, folder]), [3, 0]), 2))

    with pytest.raises(
        RuntimeError, match=r"0 is .*square\.png\)\n  sample 1 is .*wide(.|\n)*Resize\(\(height"
    ):
        batch()
    with pytest.raises(RuntimeError, match="keeps an image's proportions"):
        batch(T.Resize(4))
    with pytest.raises(RuntimeError, match=r"convert\('RGB'\)"):
        batch(T.Resize((4, 4)), loader=Image.open)
    with pytest.raises(ValueError, match=r"while loading ImageFolder\[0\] .*wide\.png"):
        batch(T.RandomCrop(9))


def test_folders_that_would_give_wrong_labels_are_pointed_out(tmp_path, monkeypatch):
    monkeypatch.chdir(
        fill(tmp_path, ["train/ant/1.png", "train/bee/1.png", "val/bee/1.png", "test/ant/1.png"])
    )
    with pytest.warns(match="look like splits"):
        ImageFolder(".")
    ImageFolder("train"), ImageFolder("test")
    with pytest.warns(match="'bee' has the label 0 in val and 1 in .*only one has ant"):
        ImageFolder("val")
    (tmp_path / "val/ant").mkdir()
    assert ImageFolder("val", allow_empty=True).targets == [1]
    with pytest.raises(FileNotFoundError, match=f"no folder data(.|\n)*which is {tmp_path}"):
        ImageFolder("data")


def test_a_transform_that_is_none_is_traced_to_the_dataset(tmp_path):
    for transform, fix in (T.ToTensor, r"call it: ToTensor\(\)"), ([T.ToTensor()], "Compose"):
        folder = ImageFolder(fill(tmp_path, ["a/1.png"]), transform)
        with pytest.raises(TypeError, match=fix) as raised:
            folder[0]
        assert "folder = ImageFolder" in raised.value.sites[0].text


def test_transforms_that_miss_their_part_of_a_split_are_pointed_out(tmp_path):
    train, validation = random_split(ImageFolder(fill(tmp_path, ["a/1.png", "a/2.png"])), [1, 1])
    train.dataset.transform = T.RandomHorizontalFlip()
    with pytest.warns(match="share their dataset"):
        validation.dataset.transform = T.ToTensor()
    with pytest.warns(match="does not apply a transform"):
        validation.transform = T.ToTensor()
    with pytest.raises(AttributeError, match=r"subset\.dataset\.classes"):
        _ = train.classes
    train.dataset = nbdl.vision.datasets.ImageFolder(tmp_path)
    validation.dataset.transform = T.PILToTensor()


def test_gluons_folder_passes_over_hidden_names_too(tmp_path):
    from nbdl.mx.gluon.data.vision import ImageFolderDataset

    folder = ImageFolderDataset(fill(tmp_path, [".ipynb_checkpoints/1.png", "a/._1.png", "a/1.PNG"]))
    assert (folder.synsets, folder.items) == (["a"], [(str(tmp_path / "a/1.PNG"), 0)])
