"""What a call does. The notebook's own functions are followed, and a library's are looked up."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import replace

from nbdl.export import libraries
from nbdl.export.arguments import Arguments
from nbdl.export.libraries import STREAMS
from nbdl.export.state import State
from nbdl.export.things import NOTHING, Effect, Function, Thing, Things, Trait, having, reachable

_CALLED = ("__call__", "forward", "hybrid_forward")
_ITEMS = ("__getitem__", "__iter__", "__next__", "__len__")


def ancestry(thing: Thing) -> Iterator[Thing]:
    for each in thing.classes:
        yield each
        yield from ancestry(each)


def methods(thing: Thing, name: str) -> Things:
    owners = [thing, *ancestry(thing)] if thing.traits & Trait.CLASS else ancestry(thing)
    found = next((owner.fields[name] for owner in owners if name in owner.fields), NOTHING)
    return frozenset(each for each in found if each.function)


def one_of_each_class(things: Things) -> list[Thing]:
    ordered = sorted((thing for thing in things if thing.classes), key=lambda thing: thing.born)
    return list({tuple(thing.classes): thing for thing in ordered}.values())


def _is_number(thing: Thing) -> bool:
    match thing.expression:
        case ast.Call(ast.Attribute(_, "item") | ast.Name("float" | "int" | "round" | "len")):
            return not thing.parts and not thing.traits
    return False


class Calls(State):
    def __init__(self) -> None:
        super().__init__()
        self._calling: set[Thing] = set()
        self._hooks: set[Thing] = set()
        self._special: set[tuple[object, Thing]] = set()

    def follow(self, function: Function, given: Arguments, receiver: Things = NOTHING) -> Things:
        raise NotImplementedError

    def call(self, callees: Things, given: Arguments) -> Things:
        if len(callees) == 1:
            return self._call(next(iter(callees)), given)
        results = NOTHING
        for callee in sorted(callees, key=lambda thing: thing.born):
            with self.maybe():
                results |= self._call(callee, given)
        return results or self.one(sources=set(given.things))

    def _call(self, callee: Thing, given: Arguments) -> Things:
        if callee.traits & Trait.DISPLAY:
            return self.one(Trait.DISPLAY)
        if callee.dotted:
            known = libraries.is_known(callee.dotted)
            self.now.calls.add(callee.dotted)
            return (self._library if known else self._foreign)(callee.dotted, given)
        if callee.function is not None:
            if callee.function.decorators & {"cache", "lru_cache"}:
                self.change([callee], functions_too=True)
            return self.follow(callee.function, given)
        if callee.traits & Trait.CLASS:
            return self._instantiate(callee, given)
        if callee in given.reached:
            return NOTHING
        given.reached.add(callee)
        if callee.method:
            return self.library_method(frozenset(callee.parts), callee.method, given)
        return self._call_object(callee, given)

    def _call_object(self, callee: Thing, given: Arguments) -> Things:
        if callee.traits & (Trait.RANDOM | Trait.FOREIGN):
            self.draw(STREAMS if callee.traits & (Trait.FOREIGN | Trait.STATEFUL) else ["torch"])
        if callee.traits & (Trait.STATEFUL | Trait.FOREIGN):
            self.change([callee])
        passes_on = callee.traits & (Trait.IN_PLACE | Trait.PASSES_ON) and len(given.reached) == 1
        if passes_on and callee.traits & Trait.IN_PLACE:
            self.change(reachable(given.things))
        if callee.traits & Trait.FOREIGN and given.ignored:
            self.did(Effect.UNKNOWN)
        own = next((found for name in _CALLED if (found := methods(callee, name))), NOTHING)
        results = self._call_methods(own, callee, given)
        # The layers of a Sequential, hooks, and what a wrapper such as `compile` or `partial` holds.
        held = frozenset(x for x in callee.parts if x.function or not (own or x.traits & Trait.CLASS))
        held -= given.reached
        if held:
            results |= self.call(held, replace(given, ignored=False))
        shared = given.things if passes_on else NOTHING
        result = self.one(parts=shared, sources={callee, *given.things, *results})
        return result | (results & given.things if callee.traits else results)

    def _call_methods(self, found: Things, receiver: Thing, given: Arguments) -> Things:
        functions = [each.function for each in found if each.function]
        return NOTHING.union(*(self.follow(each, given, frozenset({receiver})) for each in functions))

    def call_special(self, things: Things, names: Iterable[str], given: Things) -> None:
        """The methods that Python's syntax may call. Each once in a statement, since they use one another."""
        instances = frozenset(thing for thing in things if thing.classes)
        for thing in one_of_each_class(instances):
            for method in (each for name in names for each in methods(thing, name)):
                if method.function is not None and (self.statement, method) not in self._special:
                    self._special.add((self.statement, method))
                    with self.maybe():
                        self.follow(method.function, Arguments(named={None: given}), instances)

    def _instantiate(self, kind: Thing, given: Arguments) -> Things:
        instance = self.new(classes=[kind])
        for base in ancestry(kind):
            if base.dotted and not libraries.is_known(base.dotted):
                instance.traits |= Trait.FOREIGN
                self.draw(STREAMS)
            elif base.dotted:
                instance.traits |= libraries.traits_of_result(base.dotted)
                self.draw(libraries.streams_drawn(base.dotted, set()))
        instance.parts.add(kind)
        if not (found := methods(instance, "__init__")):
            instance.parts |= given.things
        self._call_methods(found or methods(instance, "__post_init__"), instance, given)
        return frozenset({instance})

    def hand_over(self, things: Things, names: tuple[str, ...] | None = ()) -> None:
        """A library may call the functions that they hold, and their methods of these names, or any."""
        for thing in sorted(reachable(things) - self._calling, key=lambda thing: thing.born):
            if thing.function is not None and thing.function.owner is None:
                with self.maybe():
                    self.follow(thing.function, Arguments(named={None: things - {thing}}))
            elif thing.classes and not thing.traits & Trait.CLASS:
                every = sorted({name for each in ancestry(thing) for name in each.fields} - {"__init__"})
                self._calling.add(thing)
                for name in every if names is None else names:
                    if found := methods(thing, name):
                        with self.maybe():
                            self._call_methods(found, thing, Arguments())
                self._calling.remove(thing)

    def items(self, things: Things, iterating: bool = True) -> Things:
        """What indexing them, or a loop over them, may give."""
        lists = frozenset(thing for thing in having(things, Trait.CONTAINER) if thing.parts)
        opaque = frozenset(thing for thing in things if thing.dotted) | having(things, Trait.DISPLAY)
        others = things - lists - opaque
        within = reachable(others)
        loaders = having(within, Trait.LOADER) if iterating else NOTHING
        data = within - reachable(having(within, Trait.MODEL))
        if loaders or having(data, Trait.RANDOM | Trait.FOREIGN):
            self.draw(STREAMS if having(within, Trait.FOREIGN | Trait.CONSUMED) else ["torch"])
        fetched = reachable(loaders) | having(within, Trait.DATASET) | {x for x in others if x.classes}
        self.hand_over(fetched - having(fetched, Trait.MODEL), _ITEMS)
        self.hand_over(having(within, Trait.DATASET), _CALLED)  # the user's own transforms
        batches = self.one() if loaders else NOTHING
        held = within - reachable(loaders) - having(within, Trait.CONSUMED)
        kinds = {kind for thing in held if not thing.traits & Trait.CLASS for kind in ancestry(thing)}
        held -= kinds.union(*(members for kind in kinds for members in kind.fields.values()))
        return held.union(opaque, batches, *(thing.parts for thing in lists))

    def _files(self, name: str, given: Arguments) -> None:
        writes = libraries.WRITES_FILES.search(name) or given.is_on("download")
        if writes or (name == "open" and given.opens_to_write()):
            self.did(Effect.SAVES)
            if not given.is_on("download"):
                self.writing.add(given.node)
        elif libraries.READS_FILES.search(name) and name != "load_state_dict":
            self.now.needs.update(self.saves)
            if self.writing:
                self.rereading.add(given.node)

    def _library(self, dotted: str, given: Arguments) -> Things:
        name, things = dotted.rpartition(".")[2], given.things
        if stream := libraries.seeded_stream(dotted):
            self.seed(stream)
            return NOTHING
        if libraries.prints(dotted):
            self.did(Effect.PRINTS)
            return NOTHING
        if dotted in libraries.DYNAMIC and (name != "vars" or not given.positional):
            self.read_everything()
        if dotted == "runpy.run_path":
            self.star_imports.append((self.statement, "unknown"))
        self._files(name, given)
        if libraries.changes_the_process(dotted):
            self.did(Effect.SETS)
        self.draw(libraries.streams_drawn(dotted, set(given.named)))
        if dotted.endswith(("autograd.backward", "autograd.grad")):
            self._backward(things)
        changed = reachable(given.changed_by(dotted))
        self.read_gradients(changed)
        self.change(changed)
        if name in ("map", "starmap") and given.positional:
            function, *columns = given.positional
            self.call(
                frozenset(x for x in function if not x.function), Arguments([*map(self.items, columns)])
            )
        for owner in given.positional[0] if name == "setattr" and given.positional else ():
            owner.parts |= things - {owner}
        if name in libraries.ITERATES:
            taken = self.items(things)
            things = things if name == "iter" else taken
        if not name[0].isupper() and name not in libraries.WRAPS:
            self.hand_over(frozenset(thing for thing in given.things if thing.function))
        if dotted.endswith("onnx.export"):
            self.call(given.positional[0] if given.positional else NOTHING, Arguments())
        if name in ("enumerate", "zip") and having(things, Trait.DISPLAY):
            return self._zipped(name, given)
        traits = libraries.traits_of_result(dotted)
        if traits & Trait.MODEL and given.is_in_place(name):
            traits |= Trait.IN_PLACE
        if name == "defaultdict" and any(not thing.dotted for thing in things):
            traits |= Trait.GROWS  # as a vocabulary that numbers its words
        self.change(having(things, Trait.OPTIMIZER))  # A scheduler sets the first rate.
        shares = libraries.may_share(dotted) or given.is_in_place(name)
        result = self.one(traits, things if shares else (), sources=set(things))
        return result.union(*(x.classes for x in things)) if dotted == "builtins.type" else result

    def _zipped(self, name: str, given: Arguments) -> Things:
        """Keeps the axes in `zip(axes, images)` apart from the images."""
        columns = [NOTHING] * (name == "enumerate") + [self.items(each) for each in given.positional]
        fields = {str(i): column for i, column in enumerate(columns)}
        return self.one(Trait.CONTAINER, self.one(Trait.CONTAINER, NOTHING.union(*columns), fields=fields))

    def _foreign(self, dotted: str, given: Arguments, receiver: Things = NOTHING) -> Things:
        name, things = dotted.rpartition(".")[2], given.things | receiver
        if libraries.names_a_display(dotted) and given.ignored:
            return self.one(Trait.DISPLAY)
        within = reachable(things)
        self._files(name, given)
        if libraries.SEEDS_ALL.search(name) and not receiver:
            for stream in STREAMS:
                with self.maybe():
                    self.seed(stream)
        self.draw(STREAMS)
        self.hand_over(things, None)
        self.read_gradients(within)
        self.change(within)
        takes_an_optimizer = having(given.things, Trait.OPTIMIZER) and not name[0].isupper()
        if (libraries.TRAINS.search(name) or takes_an_optimizer) and having(within, libraries.TRAINABLE):
            self.did(Effect.TRAINS | Effect.PRINTS)
        elif given.ignored:
            self.did(Effect.UNKNOWN)
        elif not receiver and having(within, Trait.MODEL):
            self.did(Effect.PRINTS)  # as `evaluate(model)` from the user's own module may
        return self.one(Trait.FOREIGN, things)

    def _backward(self, things: Things) -> None:
        self.did(Effect.TRAINS)
        within = reachable(things, through_sources=True)
        self.add_gradients(within)
        self.hand_over(within & self._hooks)

    def call_method(self, receivers: Things, name: str, given: Arguments) -> Things:
        """For those that are not modules."""
        results, plain = NOTHING, set()
        for thing in sorted(receivers, key=lambda thing: thing.born):
            if thing.traits & Trait.DISPLAY:
                results |= self.one(Trait.DISPLAY)
            elif found := methods(thing, name):
                results |= self._call_methods(found, thing, given)
            elif name in thing.fields:
                results |= self.call(thing.fields[name], given)
            else:
                plain.add(thing)
        if plain or not receivers:
            results |= self.library_method(frozenset(plain), name, given)
        return results

    def library_method(self, receivers: Things, name: str, given: Arguments) -> Things:
        things, within = given.things, reachable(receivers)
        foreign = having(receivers, Trait.FOREIGN)
        if libraries.is_picture_method(name):
            return self.one(Trait.DISPLAY)
        self._files(name, given)
        if name == "backward":
            self._backward(receivers)
            return NOTHING
        if name == "__subclasses__":
            self.read_everything()
        if name.startswith("register_") and "forward" not in name:
            self._hooks.update(thing for thing in reachable(things) if thing.function)
        if name in ("setLevel", "addHandler"):
            self.did(Effect.SETS)
        if given.ignored and ((name in libraries.PRINTS and given.positional) or name in libraries.REPORTS):
            self.did(Effect.PRINTS)  # a logger, a progress bar or a `Run`
        if name in libraries.CHANGES_CONTAINER and not having(receivers, Trait.OPTIMIZER):
            self.change(receivers)
            numbers = frozenset(filter(_is_number, things))  # or each use of `losses` would visit them all
            for thing in receivers if not name.startswith("set_") else ():
                thing.parts |= things - numbers
                thing.sources |= numbers
            return within | things
        changes = (
            given.is_on("inplace")
            or (name in libraries.CONVERTS and having(receivers, libraries.TRAINABLE))
            or (name in libraries.CHANGES_IF_IGNORED and given.ignored)
        )
        if name in libraries.ONLY_READS and not changes and not (foreign and given.ignored):
            self.draw(["torch"] if libraries.SAMPLES.search(name) and "generator" not in given.named else [])
            self.hand_over(frozenset(thing for thing in things if thing.function))
            self.change(reachable(given.named.get("out", NOTHING)))
            result = self.one(sources={*receivers, *things})
            return result if name in libraries.GIVES_A_COPY - libraries.CONVERTS else result | receivers
        quiet = changes or name in libraries.CHANGES_QUIETLY or name.endswith("_")
        if foreign and (not quiet or (name == "train" and not given.ignored)):
            return self._foreign(name, given, receivers)
        if name in ("step", "fit", "forward_backward") and having(receivers, libraries.TRAINABLE):
            self.did(Effect.TRAINS)
        self.read_gradients(within)
        # A scaler's `step(optimizer)` and a generator's `shuffle(items)` change their argument too.
        self.change(within if quiet else within | reachable(things))
        if libraries.SAMPLES.search(name) or not (quiet or name in libraries.DRAWS_NOTHING):
            alone = receivers and having(receivers, Trait.CONSUMED) == receivers
            self.draw([] if alone or "random_state" in given.named else STREAMS)
        if name in libraries.GIVES_DRAWS and receivers and having(receivers, Trait.CONSUMED) == receivers:
            # Its numbers do not hold the generator, so looking at them later draws nothing.
            return self.one(parts=things - receivers, sources={*receivers, *things})
        if name.startswith(("register_", "add_")):
            for thing in receivers:
                thing.parts |= things
        elif not quiet:  # The method may be one that was added to the class later.
            self.hand_over(things | {thing for thing in receivers if thing.classes})
        return receivers | self.one(sources={*receivers, *things})
