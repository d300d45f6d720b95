"""Ways to damage bytes, JSON and pickles. Each takes a `random.Random`, so that a seed repeats it."""

import copy
import json
import pickle
import pickletools
import re

NUMBERS = [0, 1, -1, 2, 3, 65, 255, 10**4, 2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63, 2**64 - 1, -(2**63)]
TEXTS = ["", "a", "\0", "\ud800", "\x1b[2J", "1" * 5000, '</svg><script>"\\', "NaN", "-1", "0", "1e999"]
TEXTS += ["(1, -1)", "(0,)", "()", "(2147483647, 2)", "None", "True", "2147483647", "a." * 5000]


class Raw(str):
    """Text that goes into JSON as it is."""


RAWS = [Raw(each) for each in ("1e999", "NaN", "9" * 400, "9" * 5000, '{"a":1,"a":2}')]
RAWS += [Raw("[" * depth + "]" * depth) for depth in (30, 980, 100_000)]
ODD = [None, True, 0.5, -0.5, 1e308, 5e-324, [], {}, [[]], [None], {"a": 1}, *NUMBERS, *TEXTS, *RAWS]


def in_bytes(data, draws):
    data = bytearray(data)
    for _ in range(draws.choice([1, 1, 1, 2, 5])):
        at, count = draws.randrange(len(data) + 1), draws.choice([1, 2, 4, 8, 64])
        match draws.randrange(8):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + count]
            case 2:
                start = draws.randrange(len(data) + 1)
                data[at:at] = data[start : start + count]
            case 3:
                number = draws.choice(NUMBERS) % 256**count
                data[at : at + count] = number.to_bytes(count, draws.choice(["little", "big"]))
            case 4:
                data[at : at + 1] = bytes([draws.choice(b'0129-"[]{},\\e.')])
            case _ if at < len(data):
                data[at] ^= 1 << draws.randrange(8)
    return bytes(data)


def in_tree(tree, draws, odd=ODD):
    """A copy of nested lists and dicts, with a few parts replaced, moved, doubled or left out."""
    top = [copy.deepcopy(tree)]
    for _ in range(draws.choice([1, 1, 2, 4])):
        holders, places = [top], []
        for holder in holders:
            keys = list(holder) if isinstance(holder, dict) else range(len(holder))
            places += [(holder, key) for key in keys]
            holders += [holder[key] for key in keys if isinstance(holder[key], dict | list)]
        # A place is drawn by its holder, or a long list of numbers would take nearly every turn.
        holder = draws.choice([each for each in holders if each])
        key = draws.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        match draws.randrange(8):
            case 0 if holder is not top:
                del holder[key]
            case 1 if isinstance(holder, list) and holder is not top:
                holder.insert(key, copy.deepcopy(holder[key]))
            case 2:
                other, place = draws.choice(places)
                holder[key] = copy.deepcopy(other[place])
            case 3 if type(holder[key]) is int:
                holder[key] += draws.choice([-2, -1, 1, 2])
            case 4 if alike := [h[k] for h, k in places if type(h[k]) is type(holder[key])]:
                holder[key] = copy.deepcopy(draws.choice(alike))
            case _:
                holder[key] = copy.deepcopy(draws.choice(odd))
    return top[0]


def in_json(text, draws, odd=ODD):
    raws = []

    def marked(value):
        if isinstance(value, Raw):
            raws.append(value)
            return f"@raw{len(raws) - 1}@"
        if isinstance(value, dict):
            return {key: marked(each) for key, each in value.items()}
        return list(map(marked, value)) if isinstance(value, list) else value

    changed = json.dumps(marked(in_tree(json.loads(text), draws, odd)), separators=(",", ":"))
    return re.sub(r'"@raw(\d+)@"', lambda found: raws[int(found[1])], changed).encode()


def pushing(value):
    """The opcodes that put a value on the stack, and nothing in the memo."""
    return pickletools.optimize(pickle.dumps(value, 2))[2:-1]


def look_alike(name):
    """Opcodes for an object whose every attribute that a reader might call is the function `name`."""
    function = b"c%b\n%b\n" % tuple(name.encode().rsplit(b".", 1))
    entries = b"".join(pushing(each) + function for each in DUCKS)
    inner = b"cargparse\nNamespace\n)\x81}(%bub" % entries
    return b"cargparse\nNamespace\n)\x81}(%b%bub" % (
        entries,
        pushing("block") + inner + pushing("start") + b"K\0",
    )


DUCKS = ["items", "keys", "values", "copy", "get", "tensor", "_replace", "decode", "split", "update"]
DOUBLING = b"]" + b"r\xff\xff\0\0j\xff\xff\0\0\x86" * 64
"""A tuple of 2**64 leaves."""
PUSHES = [pushing(each) for each in ODD if type(each) is not Raw]
PUSHES += [pushing(each) for each in ((), (2**40,), (1,) * 100, (-1, -1), range(2**62), b"\xff" * 4, 2**9000)]
PUSHES += [DOUBLING, b")" + DOUBLING[1:], b")" + b"\x85" * 3000, b"]r\xff\xff\0\0j\xff\xff\0\0a"]


def in_pickle(data, draws, pushes=PUSHES):
    """Of the first pickle in `data`. Mostly the stack keeps its height, so that the reader goes on."""
    starts = [start for _, _, start in pickletools.genops(data)]
    ops = [data[start:end] for start, end in zip(starts, [*starts[1:], len(data)], strict=True)]
    for _ in range(draws.choice([1, 1, 1, 2])):
        at = draws.randrange(1, len(ops))
        match draws.randrange(8):
            case 0:
                ops[at - 1] = draws.choice([b"", ops[at - 1] * 2, draws.choice(ops)])
            case 1:
                ops.insert(at, b"0h%c" % draws.randrange(min(len(ops) // 3 + 1, 256)))
            case 2 if names := [each for each in ops if each.startswith(b"c")]:
                ops.insert(at, b"0" + draws.choice(names))
            case _:
                ops.insert(at, b"0" + draws.choice(pushes))
    return b"".join(ops)
