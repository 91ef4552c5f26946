"""Fit text to a budget by selecting from it, and read parts of the original back."""

from .excerpts import excerpt
from .fit import DEFAULT_BUDGET, KINDS, MIN_BUDGET, distill

__all__ = ["DEFAULT_BUDGET", "KINDS", "MIN_BUDGET", "distill", "excerpt"]
