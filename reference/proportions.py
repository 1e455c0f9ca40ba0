"""Writes SciPy's exact intervals and tests for right and wrong answers, for vqa-metrics' tests."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

EXPECTED = Path(__file__).parents[1] / "crates/vqa-metrics/tests/expected/proportions.jsonl"
# How many items both systems get right, only the system, only the baseline, and neither.
TABLES = [(4, 5, 0, 0), (0, 9, 0, 0), (3, 0, 0, 4), (10, 2, 7, 6), (300, 40, 22, 339), (0, 0, 3, 0), (50, 6, 0, 44)]
DRAWS = 2_000_000


def melded_lower_bound(gains: int, losses: int, count: int) -> float:
    """Fay and Lumbard's bound for the difference, by drawing from the two confidence distributions."""

    def beta(a: int, b: int) -> Any:
        return np.full(DRAWS, float(b == 0)) if 0 in (a, b) else random.beta(a, b, DRAWS)

    random, changes = np.random.default_rng(0), gains + losses
    balance = 2 * beta(gains, losses + 1) - 1
    is_positive = np.quantile(balance, 0.025) > 0
    share = beta(changes, count - changes + 1) if is_positive else beta(changes + 1, count - changes)
    return float(np.quantile(share * balance, 0.025))


def expected(table: tuple[int, int, int, int]) -> dict[str, Any]:
    both, gains, losses, _ = table
    count = sum(table)
    return {
        "table": table,
        "interval": list(stats.binomtest(both + gains, count).proportion_ci(method="exact")),
        "p_value": stats.binomtest(gains, gains + losses).pvalue if gains + losses else 1.0,
        "difference": [melded_lower_bound(gains, losses, count), -melded_lower_bound(losses, gains, count)],
    }


if __name__ == "__main__":
    EXPECTED.write_text("".join(json.dumps(expected(table)) + "\n" for table in TABLES))
