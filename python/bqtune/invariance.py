"""The switch for batch invariance. Like PyTorch's for determinism, it holds for the process."""

from dataclasses import replace

from .canonical import Problem

enabled = False


def as_bound(problem: Problem) -> Problem:
    """What libbq is given. A payload's label stays as it is, so it serves either way."""
    return (
        replace(problem, batch_invariant=True) if enabled and problem.op != "embedding" else problem
    )
