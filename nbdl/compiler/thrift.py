"""When a tape under `hybrid()` is worth compiling.

Nobody has said that these ops will repeat. A tape is surely worth it once running it eagerly has cost as much
as compiling would. Compiling sooner is a bet, and the more bets are open, the longer the next one waits. The
costs are rough estimates and not measurements, so that a seeded run takes the same course every time.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from nbdl.compiler import memoir
from nbdl.compiler.history import Entry
from nbdl.compiler.tape import Tape, elements_of

COMPILING_AN_OP = 4e-3
RUNNING_AN_OP = 1e-5
RUNNING_AN_ELEMENT = 2e-9
FREE_STEPS = 4
"""Training steps that may be compiled at their second coming, before any has paid for itself."""
FIRST_SIGHTINGS = 8
"""What any other tape needs at the least."""
FORGIVEN_AFTER = 64
"""A bet is written off after this many times the tapes that it needed."""


def break_even(tape: Tape) -> int:
    """How many eager runs cost as much as compiling."""
    ops, elements = len(tape.forms), elements_of(tape)
    return max(2, round(ops * COMPILING_AN_OP / (ops * RUNNING_AN_OP + elements * RUNNING_AN_ELEMENT)))


@dataclass
class _Bet:
    entry: Entry | str
    """For a program that is only remembered, its tape's digest."""
    ops: int
    training: bool
    runs: int
    expiry: int

    @property
    def runs_left(self) -> int:
        return self.runs - getattr(self.entry, "runs", 0)


class Thrift:
    def __init__(self) -> None:
        self.clock = 0
        """Counts the tapes that have run."""
        self._bets: list[_Bet] = []

    def owe(self, entry: Entry, training: bool) -> None:
        runs = break_even(entry.tape)
        expiry = self.clock + FORGIVEN_AFTER * max(runs, 16)
        self._bets.append(_Bet(entry, len(entry.tape.forms), training, runs, expiry))

    def memoir(self) -> list[Any]:
        return [
            self.clock,
            *(
                (
                    memoir.digest(getattr(bet.entry, "tape", bet.entry)),
                    bet.ops,
                    bet.training,
                    bet.runs_left,
                    bet.expiry,
                )
                for bet in self._bets
            ),
        ]

    def remember(self, saved: list[Any], entries: Iterable[Entry]) -> None:
        self.clock, self._bets = saved[0], [_Bet(*fields) for fields in saved[1:]]
        for entry in entries:
            self.take_over(entry)

    def take_over(self, entry: Entry) -> None:
        """A remembered bet on this program's tape is on the program now."""
        name = memoir.digest(entry.tape)
        for bet in self._bets:
            if bet.entry == name:
                bet.entry, bet.runs = entry, bet.runs + entry.runs

    def sightings_needed(self, tape: Tape, training: bool, patience: int) -> int:
        """`patience` grows when programs are evicted, since then not even the surest have paid."""
        self._bets = [bet for bet in self._bets if bet.runs_left > 0 and self.clock < bet.expiry]
        owed = [bet.ops for bet in self._bets if bet.training == training]
        needed = 4 ** max(0, len(owed) + 1 - FREE_STEPS) if training else FIRST_SIGHTINGS + 2 * sum(owed)
        return min(needed, break_even(tape)) * patience
