"""LAPACK's symmetric eigensolver without the GIL, which SciPy's own wrapper holds."""

from cython cimport floating
from scipy.linalg.cython_lapack cimport dsyevd, ssyevd

import numpy as np

# LAPACK counts its workspace of 2 n² numbers in 32 bits.
MAX_SIZE = 32_000


def diagonalize(floating[:, ::1] matrix):
    """Overwrite a symmetric matrix with its eigenvectors, as rows. Return the rising eigenvalues."""
    if not 0 < matrix.shape[0] == matrix.shape[1] <= MAX_SIZE:
        raise ValueError(f"An eigenproblem must be square, with 1 to {MAX_SIZE:,} rows.")
    cdef int n = matrix.shape[0], info = 0
    cdef int work_size = 1 + 128 * n + 2 * n * n, index_size = 3 + 5 * n
    dtype = np.float32 if floating is float else np.float64
    eigenvalues = np.empty(n, dtype)
    cdef floating[::1] values = eigenvalues, work = np.empty(work_size, dtype)
    cdef int[::1] indices = np.empty(index_size, np.intc)
    with nogil:
        if floating is float:
            ssyevd("V", "L", &n, &matrix[0, 0], &n, &values[0], &work[0], &work_size, &indices[0],
                   &index_size, &info)
        else:
            dsyevd("V", "L", &n, &matrix[0, 0], &n, &values[0], &work[0], &work_size, &indices[0],
                   &index_size, &info)
    if info:
        raise np.linalg.LinAlgError("The eigenvalues did not converge.")
    return eigenvalues
