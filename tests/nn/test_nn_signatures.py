"""Every name of torch's nn packages is here with its arguments, unless it is listed as left out."""

import importlib
import inspect
import re

import pytest
import torch

import nbdl

PACKAGES = [
    "nn",
    "nn.functional",
    "nn.init",
    "nn.utils",
    "nn.utils.rnn",
    "nn.utils.parametrize",
    "nn.utils.parametrizations",
    "nn.utils.stateless",
    "nn.attention",
]
LEFT_OUT = re.compile(
    r"""Container|CrossMapLRN2d|DataParallel|LinearCrossEntropy\w+|NLLLoss2d|factory_kwargs
    |\w+_with_indices|assert_int_or_pair|conv_tbc|(scaled_)?grouped_mm|scaled_mm|linear_cross_entropy
    |ScalingType|SwizzleType|PackedSequence_|NamedMemberAccessor|warn|cls_to_become
    |get_expected_\w+|check_\w+|permute_hidden|merge_masks
    |native_channel_shuffle|convert_conv\dd_weight_memory_format|fuse_\w+_weights|bind
    |transfer_parametrizations_and_params|\w+_flash_attention_impls?|ipu|mtia|xpu|share_memory|[gs]et_extra_state""",
    re.VERBOSE,
)
EMPTY = inspect.Parameter.empty


def both(package):
    return (importlib.import_module(f"{top}.{package}") for top in ("nbdl", "torch"))


def public(home):
    for name, value in vars(home).items():
        origin = getattr(value, "__module__", None) or ""
        if name[0] != "_" and callable(value) and not LEFT_OUT.fullmatch(name):
            built_in = inspect.isbuiltin(value) and "torch_function" not in name
            if origin.startswith("torch.nn") or built_in:
                yield name, value


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return [
        (p.name, p.kind == p.KEYWORD_ONLY, p.default)
        for p in listed
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def schema(name):
    """A built-in function has no signature, so its operator's serves."""
    packet = getattr(torch.ops.aten, {"logsigmoid": "log_sigmoid"}.get(name, name))
    renamed = {"self": "tensor" if name == "one_hot" else "input"}
    return [
        renamed.get(each.name, each.name)
        for each in getattr(
            packet, "default" if "default" in packet.overloads() else "input"
        )._schema.arguments
    ]


def differences(name, ours, theirs):
    if hasattr(theirs, "__members__"):
        return [
            each
            for each in theirs.__members__
            if not hasattr(ours, each) and each not in ("ERROR", "OVERRIDEABLE")
        ]
    got = parameters(ours)
    if inspect.isbuiltin(theirs):
        return [] if [each[0] for each in got] == schema(name) else [(name, got, schema(name))]
    want = parameters(theirs)
    positions = [each[0] for each in got if not each[1]]
    found = [(name, "order", positions)] * any(
        positions[i : i + 1] != [each[0]] for i, each in enumerate(want) if not each[1]
    )
    defaults = {each[0]: each[2] for each in got}
    for argument, _, default in want:
        if argument not in defaults or (
            default is not EMPTY and not callable(default) and defaults[argument] != default
        ):
            found.append((name, argument, default))
    return found


@pytest.mark.parametrize("package", PACKAGES)
def test_names_and_arguments_are_torchs(package):
    ours, theirs = both(package)
    named = dict(public(theirs))
    assert named and not [name for name in named if not hasattr(ours, name)]
    assert not [
        each for name, value in named.items() for each in differences(name, getattr(ours, name), value)
    ]


def test_methods_are_torchs():
    found = []
    for title, theirs in public(torch.nn):
        if isinstance(theirs, type) and issubclass(theirs, torch.nn.Module):
            for name, method in public(theirs):
                ours = getattr(getattr(nbdl.nn, title), name, None)
                found += [f"{title}.{name}"] if ours is None else differences(f"{title}.{name}", ours, method)
    assert not found
