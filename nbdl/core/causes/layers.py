"""Errors whose cause is how a layer was made."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nbdl.base.account import Account, path_of, users_frames
from nbdl.base.scopes import Scope, layers_of, modules_of
from nbdl.base.sites import Site
from nbdl.core.causes.calls import Call, Operand, trace
from nbdl.core.origins import Origin
from nbdl.ops.spec import Shape

_OUTPUT_SIZES = ("out_features", "out_channels", "proj_size", "hidden_size", "embedding_dim", "embed_dim")
_JOINS = ("add", "cat")


class Producer(NamedTuple):
    """The last layer that set a tensor's size."""

    path: str
    description: str
    made: Site | None
    setting: str
    """The argument that gives that size, or "" if no single one does."""
    size: int
    since: Sequence[Origin]
    """Its last op and those after it, the latest first."""

    @property
    def is_alone(self) -> bool:
        """Whether nothing has been added or joined to its result, so that its size can change by itself."""
        return not any(getattr(form, "op", None) and form.op.name in _JOINS for form, _, _ in self.since[:-1])


def _our_layer(scope: Scope | None) -> tuple[int, Any]:
    """The outermost of our layers in a scope, other than a container, and its depth."""
    modules = enumerate(module for module, _ in modules_of(scope))
    return next(((i, m) for i, m in modules if m._built_in and not hasattr(m, "__len__")), (0, None))


def producer_of(operand: Operand, failing: Any = None) -> Producer | None:
    for count, (_, _, scope) in enumerate(operand.trail, 1):
        depth, module = _our_layer(scope)
        if module is None or module is failing:
            continue
        setting = next((name for name in _OUTPUT_SIZES if getattr(module, name, 0)), "")
        if setting or module._modules:
            layers = layers_of(scope)[: depth + 1]
            description = f"{layers[-1].kind}({layers[-1].settings})"
            size = getattr(module, setting) if setting else 0
            return Producer(
                path_of(layers), description, layers[-1].made, setting, size, operand.trail[:count]
            )
    return None


def describe_input(account: Account, call: Call) -> Producer | None:
    """Say which layer made the first operand, and what has changed its shape since."""
    producer = producer_of(call.operands[0], _our_layer(call.scope)[1])
    if producer is None:
        return None
    shape, changes = None, []
    for form, _, scope in reversed(producer.since):
        if not isinstance(form, str) and shape != (shape := form.results[0][1]):
            layer = _our_layer(scope)[1]
            changes.append(f"{form.op.name if layer is None else type(layer).__name__} gave {shape}")
    if shape != call.operands[0].value.shape:  # outside the graph, ops that only reshape leave no mark
        changes.append(f"it became {call.operands[0].value.shape}")
    account.evidence.append(f"its input comes from {producer.path}: {producer.description}")
    if len(changes) > 1:
        account.evidence.append(", then ".join(changes))
    return producer


def wrong_size(account: Account, call: Call, wanted: int, got: int) -> None:
    if call.module is not None:
        account.blame("layer made at", account.layer_made)
    producer = describe_input(account, call)
    shape = call.operands[0].value.shape
    if producer is None and len(shape) == 4 and wanted == 1 and shape[0] == shape[1] == got:
        account.sharpen(
            f"{got} is also the batch size, so the images may have met a tensor of shape ({got}, 1, 1) "
            "that needs one more dimension"
        )
    if producer is None or call.module is None:
        for operand in call.operands[: 1 if call.module else 2]:
            trace(account, operand, f"the tensor of shape {operand.value.shape}")
        return
    account.blame(f"{producer.path} made at", producer.made)
    if producer.size == got and producer.is_alone:
        how = "by making" if ", or give it " in account.fix else "or make"
        account.fix += f", {how} {producer.path} with {producer.setting}={wanted}"
    elif 2 * producer.size == got and "bidirectional=True" in producer.description:
        account.evidence.append(f"a bidirectional layer gives twice its {producer.setting}")


def blame_branch(account: Account, a: Operand, b: Operand) -> None:
    """Of two tensors that differ in one size, one may be a branch off the other, as in a residual block."""
    for trunk, branch in ((a, b), (b, a)):
        shapes = trunk.value.shape, branch.value.shape
        differing = [(m, n) for m, n in zip(*shapes, strict=False) if m != n]
        if len(shapes[0]) != len(shapes[1]) or len(differing) != 1 or not trunk.trail:
            return
        wanted, got = differing[0]
        producer = producer_of(branch)
        if producer and producer.size == got and producer.is_alone and _follows(branch, producer, trunk):
            account.blame(
                f"the tensor of shape {shapes[1]} comes from {producer.path}, made at", producer.made
            )
            account.sharpen(f"make {producer.path} with {producer.setting}={wanted}")
            return


def _follows(branch: Operand, producer: Producer, trunk: Operand) -> bool:
    return trunk.trail[0][:2] in [origin[:2] for origin in branch.trail[len(producer.since) :]]


def wrong_state(account: Account, call: Call, got: Shape, wanted: Shape) -> None:
    given, *states = call.operands
    for state in [each for each in states if each.value.shape == got][:1]:
        trace(account, state, "the state", is_cause=True)
    if len(got) != 3 or len(wanted) != 3:
        account.sharpen("give the input and the state a batch dimension both, or neither")
    elif got[0] != wanted[0] and got[1] == wanted[1]:
        account.sharpen(f"this layer has {wanted[0]} states, one for each layer and direction")
    elif got[:2] == (wanted[1], wanted[0]) != wanted[:2]:
        account.sharpen("a state has the batch second, even with batch_first=True")
    elif got[1] != wanted[1] and not call.module.batch_first and given.value.shape[:1] == got[1:2]:
        account.sharpen("the input seems to have the batch first, so make the layer with batch_first=True")
    elif got[1] != wanted[1]:
        account.sharpen("take the batch size from the input, since the last batch may be smaller")


def _held_loosely(module: Any) -> Iterator[tuple[str, str, Any]]:
    """For each plain container of layers: its name, what to wrap it in, and its first layer."""
    for name, value in vars(module).items():
        if not name.startswith("_") and isinstance(value, list | tuple | dict):
            items = value.values() if isinstance(value, dict) else value
            layer = next((each for each in items if hasattr(type(each), "named_modules")), None)
            if layer is not None:
                yield name, "nn.ModuleDict" if isinstance(value, dict) else "nn.ModuleList", layer


def no_parameters(account: Account, call: Call) -> None:
    """The generator of parameters is spent by now, so the model is looked for among the user's variables."""
    for frame in users_frames():
        for model in list(frame.f_locals.values()):
            if hasattr(type(model), "named_modules") and next(model.parameters(), None) is None:
                for module in model.modules():
                    for name, wrapper, layer in _held_loosely(module):
                        held = f"{type(module).__name__}.{name}"
                        account.evidence.append(f"{held} is a plain container, so its layers are not found")
                        account.blame("layer made at", layer._made)
                        account.sharpen(f"write self.{name} = {wrapper}(...)")
                        return
