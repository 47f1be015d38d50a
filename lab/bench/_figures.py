"""How the benchmarks print what they measured."""

import statistics
from collections.abc import Sequence


def spread(seconds: Sequence[float]) -> str:
    """The median, and the quartiles around it."""
    enough = seconds if len(seconds) > 1 else [*seconds] * 2
    low, median, high = statistics.quantiles(enough, method="inclusive")
    factor, unit = (1, "s") if median >= 1 else (1000, "ms")
    return f"{median * factor:.2f} {unit} ({low * factor:.2f} to {high * factor:.2f})"


def compare(
    what: str, ours: Sequence[float], baseline: Sequence[float], *, target: float | None
) -> None:
    ratio = statistics.median(ours) / statistics.median(baseline)
    verdict = (
        f"; the target of {target} {'holds' if ratio <= target else 'MISSED'}" if target else ""
    )
    print(f"{what}: {ratio:.2f} times the baseline{verdict}")
    print(f"  {spread(ours)} against {spread(baseline)}, from {len(ours)} runs each", flush=True)


def limit(what: str, value: float, *, target: float) -> None:
    verdict = "holds" if value <= target else "MISSED"
    print(f"{what}: {value:.3g}; the target of {target} {verdict}", flush=True)
