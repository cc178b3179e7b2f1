import numpy as np

def keep_nearest(
    products: np.ndarray,
    half_energies: np.ndarray,
    first: int,
    barred: np.ndarray,
    scores: np.ndarray,
    neighbors: np.ndarray,
) -> None: ...
