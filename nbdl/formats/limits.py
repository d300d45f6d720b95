"""The limits of every reader. A writer refuses what is past them. docs/files.md has the same table."""

MOST_DEPTH = 1000
"""Containers within containers in a checkpoint or a notebook, and groups within groups in a graph."""

MOST_LINKS = 10_000
"""Deques, defaultdicts and slices that hold each other. A longer chain loads, but is never freed whole."""

HASHES_PER_STEP = 64
"""A tuple that has been checked once is only hashed when it is a key again, which is that much quicker."""

MOST_DIMENSIONS = 64
"""NumPy's own limit."""

MOST_HEADER_BYTES = 100_000_000
"""Safetensors' own limit, which is about a million tensors."""

MOST_DOCUMENT_BYTES = 2**30
"""Of a notebook or a symbol."""

MOST_IDX_BYTES = 2**30
"""Above EMNIST's 550 MB."""

MOST_MX_DIMENSIONS = 32

MOST_SYMBOL_SIZE = 2**31 - 1
"""One size in a symbol."""

MOST_SYMBOL_ELEMENTS = 2**38
"""Of one array in a symbol: a terabyte of float32."""

MOST_SYMBOL_OUTPUTS = 2**21
"""Of all its nodes together."""


def most_unpacked(size: int) -> int:
    """The bytes that a compressed file of `size` bytes may hold. Deflate can make a thousand of one."""
    return 100 * size + 2**26


def most_steps(size: int) -> int:
    """The values that a reader may make or copy for a file of `size` bytes, which can refer to one often."""
    return 20 * size + 2**21
