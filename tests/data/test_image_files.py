"""CIFAR's pickles, folders of images, and published weights."""

import hashlib
import io
import os
import pickle
import tarfile

import numpy as np
import pytest
import torch
from PIL import Image

from nbdl import nn
from nbdl.vision import datasets, models
from nbdl.vision._download import Published
from nbdl.vision.models import _weights

ROWS = np.random.default_rng(0).integers(256, size=(6, 3072), dtype=np.uint8)


def as_python_2(rows, labels):
    """A batch in the opcodes of the published files, where text and bytes are one type."""
    text = lambda raw: b"T" + len(raw).to_bytes(4, "little") + raw  # noqa: E731
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    array += b"(K\x01K%cM\x00\x0c\x86%b\x89%btb" % (len(rows), dtype, text(rows.tobytes()))
    listed = b"](" + b"".join(b"K%c" % label for label in labels) + b"e"
    return b"\x80\x02}(" + text(b"data") + array + text(b"labels") + listed + b"u."


CIFAR = {f"data_batch_{n + 1}": as_python_2(ROWS[n : n + 1], [n % 2]) for n in range(5)}
CIFAR |= {"test_batch": as_python_2(ROWS[4:], [1, 0])}
CIFAR |= {"batches.meta": pickle.dumps({"label_names": ["cat", "dog"]}, 2)}


def archive(path, files, folder="cifar-10-batches-py"):
    with tarfile.open(path, "w:gz") as packed:
        for name, content in files.items():
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(content)
            packed.addfile(member, io.BytesIO(content))
    return path


def test_cifar_is_fetched_checked_and_unpacked_into_its_own_folder(tmp_path, monkeypatch):
    source = archive(tmp_path / "source.tgz", {**CIFAR, "../../stray": b"x"})
    monkeypatch.setattr(datasets.CIFAR10, "url", source.as_uri())
    root = tmp_path / "root"
    with pytest.raises(RuntimeError, match="pass download=True"):
        datasets.CIFAR10(root)
    with pytest.raises(RuntimeError, match="md5 checksum"):
        datasets.CIFAR10(root, download=True)
    assert list(root.iterdir()) == []
    published = Published(10**6, "md5", hashlib.md5(source.read_bytes()).hexdigest())
    monkeypatch.setattr(datasets.CIFAR10, "_archive", published)
    train = datasets.CIFAR10(root, download=True)
    assert (train.targets, train.class_to_idx) == ([0, 1, 0, 1, 0], {"cat": 0, "dog": 1})
    expected = pickle.loads(CIFAR["test_batch"], encoding="latin1")["data"].reshape(2, 3, 32, 32)
    image, label = datasets.CIFAR10(root, train=False, target_transform=str)[1]
    assert (image.mode, label) == ("RGB", "0")
    np.testing.assert_array_equal(image, expected[1].transpose(1, 2, 0))
    assert not list(tmp_path.rglob("stray"))


def test_cifar_100_reads_fine_labels_as_python_3_saves_them(tmp_path):
    batch = pickle.dumps({b"data": ROWS[:2], b"fine_labels": [2, 0], b"coarse_labels": [0, 0]})
    files = {"train": batch, "test": batch, "meta": pickle.dumps({b"fine_label_names": [b"a", b"b", b"c"]})}
    archive(tmp_path / "cifar-100-python.tar.gz", files, "cifar-100-python")
    data = datasets.CIFAR100(tmp_path)
    assert (data.targets, data.classes, data.data.shape) == ([2, 0], ["a", "b", "c"], (2, 32, 32, 3))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"cos\nmkdir\n(Vran\ntR.", "os.mkdir.*nothing in the file was run"),
        (CIFAR["test_batch"][:-99], "truncated"),
        (b"<!doctype html>", "damaged"),
        (pickle.dumps({"data": ROWS}), "labels"),
        (as_python_2(ROWS, [0]), "expected 1 rows"),
        (as_python_2(ROWS[:1], [7]), "labels from 0 to 1"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_a_bad_cifar_batch_is_named(tmp_path, monkeypatch, content, complaint):
    monkeypatch.chdir(tmp_path)
    archive(tmp_path / datasets.CIFAR10.filename, {**CIFAR, "test_batch": content})
    with pytest.raises(RuntimeError, match=f"test_batch.*{complaint}"):
        datasets.CIFAR10(tmp_path, train=False)
    assert not os.path.exists("ran")


def test_a_cut_cifar_archive_is_named(tmp_path):
    path = archive(tmp_path / datasets.CIFAR10.filename, CIFAR)
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(RuntimeError, match=r"cannot unpack.*tar\.gz"):
        datasets.CIFAR10(tmp_path)


def test_each_mnist_has_its_own_folder(tmp_path):
    for kind in datasets.MNIST, datasets.KMNIST:
        with pytest.raises(RuntimeError, match=rf"{tmp_path.name}.{kind.__name__}.raw"):
            kind(tmp_path)


def put(root, name, content):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_bytes(content) if isinstance(content, bytes) else content.save(root / name)


def test_a_folder_as_people_keep_it(tmp_path):
    pictures = {
        "dog/B.PNG": Image.new("L", (2, 3), 9),
        "dog/a.Tiff": Image.new("RGBA", (2, 3), (9, 9, 9, 0)),
        "dog/more/a.bmp": Image.new("L", (2, 3), 9).convert("P"),
        "hé hé/1.JPG": Image.new("RGB", (2, 3), (9, 9, 9)),
    }
    stray = ["README.txt", "dog/Thumbs.db", "dog/._a.png", "__MACOSX/dog/a.png", ".ipynb_checkpoints/a.png"]
    for name, content in (pictures | dict.fromkeys([*stray, "dog/.ipynb_checkpoints/a.png"], b"x")).items():
        put(tmp_path, name, content)
    folder = datasets.ImageFolder(tmp_path, np.asarray, str)
    assert (folder.classes, folder.targets) == (["dog", "hé hé"], [0, 0, 0, 1])
    assert [path for path, _ in folder.imgs] == [str(tmp_path / name) for name in pictures]
    assert [(x.shape, set(x.flat), y) for x, y in folder] == [((3, 2, 3), {9}, y) for y in "0001"]
    assert list(datasets.DatasetFolder(tmp_path, os.path.getsize, (".DB",), allow_empty=True)) == [(1, 0)]
    assert len(datasets.ImageFolder(tmp_path, is_valid_file=lambda path: "more" not in path)) == 4


def test_what_is_wrong_with_a_folder_is_named(tmp_path):
    put(tmp_path, "a/cut.png", Image.fromarray(ROWS))
    put(tmp_path, "a/cut.png", (tmp_path / "a/cut.png").read_bytes()[:999])
    put(tmp_path, "a/deep.png", Image.fromarray(np.full((2, 2), 999, np.uint16)))
    put(tmp_path, "a/page.jpg", b"<!doctype html>")
    folder = datasets.ImageFolder(tmp_path)
    with pytest.raises(OSError, match=r"cut\.png.*truncated"):
        folder[0]
    with pytest.warns(UserWarning, match="more than 8 bits"):
        datasets.folder.pil_loader(folder.imgs[1][0])
    with pytest.raises(Image.UnidentifiedImageError, match=r"page\.jpg.*no known format"):
        folder[2]
    with pytest.raises(FileNotFoundError, match="folder above the classes"):
        datasets.ImageFolder(tmp_path / "a")
    put(tmp_path, "b/1.heic", b"x")
    with (
        pytest.raises(FileNotFoundError, match="for the classes b in"),
        pytest.warns(match=r"left out.*1\.heic"),
    ):
        datasets.ImageFolder(tmp_path)


def test_published_weights_are_checked_and_kept_where_pytorch_keeps_them(tmp_path, monkeypatch):
    torch.save({"fc.bias": torch.ones(2)}, saved := io.BytesIO())
    stem = f"tiny-{hashlib.sha256(saved.getvalue()).hexdigest()[:8]}"
    weights = models.ResNet18_Weights.DEFAULT
    monkeypatch.setattr(weights, "_stem", stem)
    monkeypatch.setattr(_weights, "_SITE", tmp_path.as_uri())
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    put(tmp_path, f"{stem}.pth", saved.getvalue() + b"x")
    with pytest.raises(RuntimeError, match="sha256 checksum"):
        weights.get_state_dict()
    put(tmp_path, f"{stem}.pth", saved.getvalue())
    monkeypatch.setattr(models.resnet, "ResNet", lambda *_: nn.ModuleDict({"fc": bias_only()}))
    assert models.resnet18(weights="DEFAULT").fc.bias.tolist() == [1, 1]
    (tmp_path / f"{stem}.pth").unlink()
    assert models.resnet18(pretrained=True).fc.bias.tolist() == [1, 1]
    assert os.listdir(tmp_path / "hub/checkpoints") == [f"{stem}.pth"]


def bias_only():
    layer = nn.Linear(1, 2)
    del layer.weight
    return layer
