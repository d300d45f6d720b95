"""`--distributed`: each training batch is shared among the ranks, in the order that the notebook takes it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from nbdl.export import ranked
from nbdl.export.cells import ExportError, Note, problem
from nbdl.export.flow import Flow
from nbdl.export.text import COMPREHENSIONS, Code, Statement, bound_names, in_scope, loaded_names
from nbdl.export.things import Effect, Thing, Trait, having, reachable

_OURS = ("distributed", "functools", "os", "sys", "seeds", "SharedSampler", *ranked.HELPERS)
_USUAL = "the loop must be like `for x, y in loader:`, with `model(x)`, `backward()` and `step()` inside"


@dataclass
class Additions:
    """To the script, beside the changes that have been made to its statements."""

    imports: str = ""
    definitions: list[str] = field(default_factory=list)
    start: str = ""
    end: str = ""
    notes: list[Note] = field(default_factory=list)


def _is_call_of(node: ast.AST, method: str) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", None) == method


class _Distributor:
    def __init__(self, flow: Flow, kept: list[Statement]) -> None:
        self._flow, self._kept = flow, kept
        self._homes = {node: each.code for each in kept for node in ast.walk(each.node)}
        self._done: set[tuple[ast.AST, str]] = set()
        self._notes: list[Note] = []
        bound = set().union(*(bound_names(node) for node in self._homes if isinstance(node, ast.stmt)))
        bound |= {node.arg for node in self._homes if isinstance(node, ast.arg)}
        imported = {
            alias.asname or alias.name
            for alias, full in flow.imports.items()
            if full in ("os", "sys", "functools")
        }
        self._clashes = (bound - imported) & set(_OURS)

    def _ours(self, text: str) -> str:
        """With other names in place of those that the notebook has."""
        for name in self._clashes:
            text = re.sub(rf"(?<=import ){name}$", f"{name} as {name}_", text, flags=re.MULTILINE)
            text = re.sub(rf"(?<![\w.])(?<!import ){name}(?=[.(\[)]| =)", f"{name}_", text)
        return text

    def _values(self, node: ast.AST) -> frozenset[Thing]:
        return frozenset(self._flow.values.get(node, ()))

    def _region(self, node: ast.AST) -> list[ast.AST]:
        """Its nodes, and those of the notebook's plain functions that it calls."""
        nodes, seen = list(in_scope(node)), {node}
        for each in nodes:
            for function in self._flow.callees.get(each, ()):
                if function.node not in seen and function.node in self._homes:
                    seen.add(function.node)
                    body = function.node.body
                    nodes += [
                        x for part in (body if isinstance(body, list) else [body]) for x in in_scope(part)
                    ]
        return nodes

    def _wrap(self, node: ast.AST, helper: str) -> None:
        if (node, helper) not in self._done:
            self._done.add((node, helper))
            self._homes[node].surround(node, self._ours(f"{helper}("), ")")

    def _refuse(self, node: Any, reason: str, fix: str = _USUAL) -> ExportError:
        return problem(self._homes[node].cell, node.lineno, f"cannot be distributed: {reason}", fix)

    def _note(self, node: Any, message: str, warning: bool = False) -> None:
        self._notes.append(Note(message, self._homes[node].cell, node.lineno, warning))

    def _loaders_in(self, node: ast.AST) -> Iterator[ast.AST]:
        """The expressions for the loaders that `node` goes through, as in `enumerate(tqdm(loader))`."""
        things = self._values(node)
        if having(things, Trait.LOADER):
            yield node
        elif isinstance(node, ast.Call):
            for argument in (*node.args, *(each.value for each in node.keywords if each.arg == "iterable")):
                if not (isinstance(argument, ast.Call) and ast.unparse(argument.func) == "len"):
                    yield from self._loaders_in(argument)
        elif isinstance(node, ast.Name):
            for made in (thing.expression for thing in things):
                if made in self._homes and isinstance(made, ast.Call):
                    yield from self._loaders_in(made)

    def _share_loops(self) -> None:
        passes = {node for node in self._homes if _is_call_of(node, "backward") and node in self._flow.values}
        for each in self._kept:
            if self._flow.facts[each].effects & Effect.TRAINS and not passes & set(self._region(each.node)):
                raise self._refuse(each.node, "its training is in code that the notebook does not show")
        if not passes:
            raise ExportError(f"cannot be distributed: no training was found\n  fix: {_USUAL}")
        for node in self._homes:
            sources = [node] if isinstance(node, ast.For) else getattr(node, "generators", [])
            loaders = [found for source in sources for found in self._loaders_in(source.iter)]
            region = self._region(node) if loaders and isinstance(node, (ast.For, *COMPREHENSIONS)) else []
            if inside := [
                each for each in region if _is_call_of(each, "backward") and each in self._flow.values
            ]:
                passes -= set(inside)
                for loader in loaders:
                    self._wrap(loader, "sharded")
                    self._check_batch_size(loader, region)
                self._wrap_models(node, region)
                self._combine_numbers(region, inside)
        for node in sorted(passes, key=list(self._homes).index):
            raise self._refuse(
                node, "this is not in a loop over a DataLoader, so there are no batches to share"
            )

    def _check_batch_size(self, loader: ast.AST, region: list[ast.AST]) -> None:
        made = [x.expression for x in having(self._values(loader), Trait.LOADER)]
        calls = [each for each in made if isinstance(each, ast.Call)]
        if any(keyword.arg == "batch_sampler" for call in calls for keyword in call.keywords):
            raise self._refuse(loader, "this loader has a batch_sampler", "give it a batch_size instead")
        sizes = [x.value for call in calls for x in call.keywords if x.arg == "batch_size"]
        names = {
            x.id for x in (*sizes, *(x for call in calls for x in call.args[1:2])) if isinstance(x, ast.Name)
        }
        names -= {x.id for x in region if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
        for call in (
            x for x in region if isinstance(x, ast.Call) and ast.unparse(x.func) not in ("print", "len")
        ):
            for node in call.args:
                for x in node.elts if isinstance(node, ast.Tuple) else [node]:
                    if isinstance(x, ast.Name) and x.id in names:
                        reason = f"the loop uses {x.id}, but each rank gets only a share of a batch"
                        raise self._refuse(x, reason, "take the size from the batch, as in `len(x)`")

    def _wrap_models(self, loop: ast.AST, region: list[ast.AST]) -> None:
        steps: list[Any] = [node for node in region if _is_call_of(node, "step")]
        mentioned = {
            x for node in steps for part in (node.func.value, *node.args) for x in self._values(part)
        }
        optimizers = having(reachable(mentioned), Trait.OPTIMIZER)
        if not optimizers:
            raise self._refuse(loop, "no optimizer's `step()` was found in this loop")
        trained, wrapped = having(reachable(optimizers), Trait.MODEL), set[Thing]()
        for node in region:
            if isinstance(node, ast.Call):
                callee = node.func.value if _is_call_of(node, "forward") else node.func  # type: ignore[attr-defined]
                within = reachable(self._values(callee))
                if trained & within and not any(x.function for x in self._values(callee)):
                    wrapped |= within
                    self._wrap(callee, "parallel")
                    if callee is not node.func and (node, "forward") not in self._done:
                        self._done.add((node, "forward"))
                        self._homes[node].cut_after(callee, node.func)
                    if having(within, Trait.STATEFUL):
                        self._note(node, "any batch norm in this model sees only its rank's share of a batch")
                    if having(within, Trait.RANDOM):
                        self._note(
                            node, "any dropout in this model makes the numbers depend on the number of ranks"
                        )
        for made in (each.expression for each in optimizers):
            given = (
                made.args[:1] + [x.value for x in made.keywords if x.arg == "params"]
                if isinstance(made, ast.Call)
                else []
            )
            for thing in reachable({x for node in given for x in self._values(node)}) - wrapped:
                loose = not thing.parts and not thing.dotted and not thing.traits & Trait.CONTAINER
                if thing.traits & Trait.MODEL or (loose and not reachable([thing], True) & wrapped):
                    reason = "the optimizer trains something that this loop does not call as a module"
                    raise self._refuse(
                        loop, reason, "put all that is trained in an nn.Module, and call it: `model(x)`"
                    )

    def _combine_numbers(self, region: list[ast.AST], passes: list[Any]) -> None:
        losses = {name for node in passes for name in loaded_names(node.func)}
        for node in region:
            match node:
                case ast.Assign([ast.Name(name)], value) if name in losses and name not in loaded_names(
                    value
                ):
                    if self._values(value):
                        self._wrap(value, "averaged")
                    if re.search(r"\.sum\(\)$|reduction='sum'", ast.unparse(value)):
                        self._note(
                            node, "a loss that is a sum is divided by the number of ranks", warning=True
                        )
                case ast.AugAssign(ast.Name(name), ast.Add(), value) if name not in losses:
                    text = ast.unparse(value)
                    if re.search(r"sum\(|len\(|\.size\(|\.shape\[|\.numel\(", text) and not re.search(
                        "/|mean", text
                    ):
                        self._wrap(value, "summed")
        for node in self._homes:
            if isinstance(node, ast.Call) and re.search(r"Loss\(.*reduction='sum'", ast.unparse(node)):
                self._note(node, "a loss that is a sum is divided by the number of ranks", warning=True)

    def _write_on_one_rank(self) -> None:
        is_first = self._ours("distributed.get_rank() == 0")
        for node, code in self._homes.items():
            if isinstance(node, ast.Call):
                called = {thing.dotted.rpartition(".")[2] for thing in self._values(node.func)}
                if called & {"tqdm", "trange"} and not {"disable", None} & {
                    each.arg for each in node.keywords
                }:
                    last = [*node.args, *node.keywords][-1:]
                    end = code.span(node)[1] - 1
                    comma = ", " * bool(last and not code.text[:end].rstrip().endswith(","))
                    code.insert(end, comma + self._ours("disable=distributed.get_rank() > 0"))
                elif node in self._flow.writing and called == {"open"} and node.args:
                    code.surround(node.args[0], "(", self._ours(f") if {is_first} else os.devnull"))
            elif isinstance(node, ast.Expr) and node.value in self._flow.writing:
                self._before(code, node, f"if {is_first}:", nested=True)
            if isinstance(node, ast.Expr | ast.Assign) and self._flow.rereading.intersection(in_scope(node)):
                self._before(code, node, self._ours("distributed.barrier()  # until rank 0 has written"))

    def _before(self, code: Code, node: ast.stmt, line: str, nested: bool = False) -> None:
        if not code.has_lines_to_itself(node):
            raise self._refuse(
                node, "this needs a guard for its rank", "put the statement on a line of its own"
            )
        code.insert(code.span(node)[0], f"{line}\n{code.around(node)[0]}{'    ' * nested}")

    def additions(self) -> Additions:
        imported = {full.partition(".")[0] for full in self._flow.imports.values()}
        calls = set().union(*(self._flow.facts[each].calls for each in self._kept))
        if any(name.startswith("mxnet.") for name in calls):
            raise ExportError(
                "cannot be distributed: DistributedDataParallel takes an nn.Module, and no Gluon block"
            )
        if any(name.startswith("torch.distributed") for name in calls):
            raise ExportError(
                "the notebook uses `distributed` already\n  fix: export it without --distributed"
            )
        self._share_loops()
        self._write_on_one_rank()
        package = "torch" if "torch" in imported else "nbdl"
        names = (
            x.asname or x.name
            for x, full in self._flow.imports.items()
            if full == package and x in self._homes
        )
        short = next(names, package)
        start = [ranked.START]
        start += [ranked.GPU] * any("cuda" in each.text for each in self._kept)
        start += [ranked.SEED] * ("torch.manual_seed" not in calls)
        used = {helper for _, helper in self._done}
        return Additions(
            self._ours(ranked.IMPORTS.format(package)).replace(
                f"import {package}\n", f"import {package}\n" * (short == package)
            ),
            [self._ours(text.strip()) for name, text in ranked.HELPERS.items() if name in used],
            self._ours("\n".join(start).format(short)),
            self._ours("distributed.destroy_process_group()"),
            self._notes,
        )


def distribute(flow: Flow, kept: list[Statement]) -> Additions:
    """Makes its changes to the statements' code, where they wait to be rendered."""
    return _Distributor(flow, kept).additions()
