from typing import Any

import numpy as np

SOLVED: int
OUT_OF_ROUNDS: int
TOO_DENSE: int

def solve(
    gram: np.ndarray,
    norms: np.ndarray,
    targets: np.ndarray,
    energies: np.ndarray,
    weights: np.ndarray,
    alpha: float,
    ridges: np.ndarray,
    codes: np.ndarray,
    links: Any,
    precision: float,
    tol: float,
    max_rounds: int,
    max_support: int,
) -> np.ndarray: ...
def duality_gaps(
    losses: np.ndarray, penalties: np.ndarray, alignments: np.ndarray, scales: np.ndarray
) -> np.ndarray: ...
