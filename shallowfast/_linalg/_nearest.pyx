# cython: boundscheck=False, wraparound=False, initializedcheck=False
"""The running choice of nearest neighbours, over tiles of inner products that BLAS makes."""

from cython cimport floating
from libc.stdint cimport int64_t


def keep_nearest(const floating[:, ::1] products, const floating[::1] half_energies,
                 int64_t first, const int64_t[:, ::1] barred, floating[:, ::1] scores,
                 int64_t[:, ::1] neighbors):
    """Merge a tile into each row's best ``scores`` and their ``neighbors``, best first.

    Column j of the tile is point ``first + j``. Its score, x·y − ‖y‖²/2, grows as it gets nearer.
    Row i ignores the points in ``range(*barred[i])``. Of equal scores, the earlier point wins.
    """
    cdef Py_ssize_t n = products.shape[0], width = products.shape[1], k = scores.shape[1]
    if not (len(half_energies) == width and neighbors.shape[1] == k > 0 and barred.shape[1] == 2
            and barred.shape[0] == scores.shape[0] == neighbors.shape[0] == n):
        raise ValueError("The shapes of the neighbour search's arrays disagree.")
    cdef Py_ssize_t i, j, place
    cdef floating score, worst
    with nogil:
        for i in range(n):
            worst = scores[i, k - 1]
            for j in range(width):
                score = products[i, j] - half_energies[j]
                if score > worst and not barred[i, 0] <= first + j < barred[i, 1]:
                    place = k - 1
                    while place > 0 and scores[i, place - 1] < score:
                        scores[i, place] = scores[i, place - 1]
                        neighbors[i, place] = neighbors[i, place - 1]
                        place -= 1
                    scores[i, place], neighbors[i, place] = score, first + j
                    worst = scores[i, k - 1]
