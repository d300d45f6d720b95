"""Notebooks that explore a table before they train on it."""

from tests.export.notebooks import MODEL, REPORT, SETUP, TRAIN, export, final, run_cells, run_script

TABLE = """
import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
table = pd.DataFrame({"a": rng.normal(size=16), "b": rng.integers(5, size=16)})
"""
USE = "y = torch.tensor(table[['a']].to_numpy() + rng.random(), dtype=torch.float32)"


def test_looks_at_a_random_table_go_and_further_draws_stay(tmp_path):
    looks = ("table.head()", "table.a.skew()", "table.query('b > 1').nlargest(2, 'a')", "table")
    cells = (SETUP, TABLE, *looks, "rng.random(3)", USE, MODEL, TRAIN, REPORT)
    text = export(*cells).text
    assert not any(word in text for word in ("head", "skew", "query", "    table\n", "noqa"))
    assert final(run_script(text, tmp_path)) == final(run_cells(*cells))
