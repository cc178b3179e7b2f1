# cython: boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The weighted elastic net on a Gram matrix, by an active-set method.

The codes always minimise the objective over their own support and signs. An atom that violates
its optimality condition enters along the direction that keeps this so, and a code that reaches
zero on the way leaves (Goldfarb and Idnani 1983). Unlike coordinate descent, this does not slow
down on correlated atoms. Unlike LARS, it does not read the whole gradient at each step: one
reading picks a pool of candidates, and many steps then look at the pool alone.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer
from cython cimport final, floating
from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dger

import numpy as np

from shallowfast import _core
from shallowfast._support.tasks import checkpoint


cdef extern from "kernels/pivot.hpp" namespace "sf" nogil:
    const Py_ssize_t kPivotPadding

    cppclass PivotKernels:
        void combine_floats(const float*, Py_ssize_t, const int*, const double*, Py_ssize_t,
                            Py_ssize_t, const double*, double, double*)
        void combine_doubles(const double*, Py_ssize_t, const int*, const double*, Py_ssize_t,
                             Py_ssize_t, const double*, double, double*)
        void dots(const double*, Py_ssize_t, Py_ssize_t, Py_ssize_t, const double*, double*)
        void price(const double*, const double*, const double*, double, Py_ssize_t, Py_ssize_t,
                   double*, int*)
        Py_ssize_t most_violated(const double*, const double*, Py_ssize_t)
        Py_ssize_t first_zero(const double*, const double*, const double*, Py_ssize_t, double*)


cpdef enum:
    SOLVED, OUT_OF_ROUNDS, TOO_DENSE

cdef enum:
    POOL = 64
    WORK_BETWEEN_CHECKPOINTS = 50_000_000


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t step) noexcept nogil:
    return (count + step - 1) // step * step


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    return round_up(count, kPivotPadding)


cdef inline double larger(double a, double b) noexcept nogil:
    return a if a > b else b


cdef inline double duality_gap(double loss, double penalty, double alignment,
                               double scale) noexcept nogil:
    """Bound how far a lasso's objective, ``loss + penalty``, is above its minimum.

    The dual point is the residual times ``scale``, which must make it feasible. ``alignment`` is
    the inner product of the codes with minus the loss's gradient.
    """
    return (1 - scale) * (1 - scale) * loss + penalty - scale * alignment


def duality_gaps(losses, penalties, alignments, scales):
    return np.array([
        duality_gap(loss, penalty, alignment, scale)
        for loss, penalty, alignment, scale in zip(losses, penalties, alignments, scales)
    ])


cdef double* aligned_zeros(list owner, Py_ssize_t count) except NULL:
    cdef double[::1] memory = np.zeros(count + kPivotPadding)
    owner.append(memory)
    return <double*>round_up(<Py_ssize_t>&memory[0], kPivotPadding * sizeof(double))


cdef inline void combine(PivotKernels* kernels, const floating* rows, Py_ssize_t stride,
                         const int* picks, const double* factors, Py_ssize_t count,
                         Py_ssize_t width, const double* start, double scale,
                         double* out) noexcept nogil:
    if floating is float:
        kernels.combine_floats(rows, stride, picks, factors, count, width, start, scale, out)
    else:
        kernels.combine_doubles(rows, stride, picks, factors, count, width, start, scale, out)


@final
cdef class Inverse:
    """The inverse of the support's Gram matrix, as VᵀV for a square V.

    This is as stable as a Cholesky factor, and applying it takes two matrix-vector products in
    place of two triangular solves, whose steps would wait for each other.
    """

    cdef PivotKernels* kernels
    cdef Py_ssize_t size, stride
    cdef double* rows  # zero from column `size` on
    cdef double* image
    cdef double* spare
    cdef int[::1] in_order
    cdef list vectors, matrix

    def __cinit__(self, Py_ssize_t most):
        self.kernels = <PivotKernels*>PyCapsule_GetPointer(_core.pivot_kernels(), NULL)
        self.in_order = np.arange(most, dtype=np.intc)
        self.vectors = []
        self.image = aligned_zeros(self.vectors, padded(most))
        self.spare = aligned_zeros(self.vectors, padded(most))

    cdef int grow(self) except -1:
        cdef list matrix = []
        cdef Py_ssize_t i, stride = 2 * self.stride + 5 * kPivotPadding
        cdef double* rows = aligned_zeros(matrix, stride * stride)
        for i in range(self.size):
            memcpy(rows + i * stride, self.rows + i * self.stride, self.size * sizeof(double))
        self.rows, self.stride, self.matrix = rows, stride, matrix
        return 0

    cdef void clear(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.size):
            memset(self.rows + i * self.stride, 0, self.size * sizeof(double))
        self.size = 0

    cdef void combine_rows(self, double scale, double* out) noexcept nogil:
        self.kernels.combine_doubles(self.rows, self.stride, &self.in_order[0], self.image,
                                     self.size, padded(self.size), NULL, scale, out)

    cdef double apply(self, const double* x, double scale, double* out) noexcept nogil:
        """Set out = scale VᵀV x, and return xᵀVᵀV x."""
        cdef Py_ssize_t i
        cdef double energy = 0
        self.kernels.dots(self.rows, self.stride, self.size, padded(self.size), x, self.image)
        self.combine_rows(scale, out)
        for i in range(self.size):
            energy += self.image[i] * self.image[i]
        return energy

    cdef int append(self, const double* direction, double sign, double curvature) except -1 nogil:
        """Add an atom, given the direction along which it enters and the curvature along that."""
        if self.size == self.stride:
            with gil:
                self.grow()
        cdef Py_ssize_t i
        cdef double scale = 1 / sqrt(curvature)
        cdef double* row = self.rows + self.size * self.stride
        for i in range(self.size):
            row[i] = direction[i] * scale
        row[self.size] = sign * scale
        self.size += 1
        return 0

    cdef void remove(self, Py_ssize_t place) noexcept nogil:
        """Remove an atom, and move the last one to its place."""
        # A reflection gathers the atom's column into the last row, which is then dropped.
        cdef Py_ssize_t i, last = self.size - 1
        cdef double norm = 0
        cdef double* row
        for i in range(self.size):
            self.image[i] = self.rows[i * self.stride + place]
            norm += self.image[i] * self.image[i]
        norm = copysign(sqrt(norm), self.image[last])
        self.image[last] += norm
        self.combine_rows(1, self.spare)
        cdef double factor = -1 / (norm * self.image[last])
        cdef int width = padded(self.size), height = last, stride = self.stride, one = 1
        dger(&width, &height, &factor, self.spare, &one, self.image, &one, self.rows, &stride)
        for i in range(last):
            row = self.rows + i * self.stride
            row[place] = row[last]
            row[last] = 0
        memset(self.rows + last * self.stride, 0, self.size * sizeof(double))
        self.size = last


@final
cdef class Solver:
    """The state of one signal's solve, reused from signal to signal."""

    cdef PivotKernels* kernels
    cdef Inverse inverse
    cdef list memory
    cdef Py_ssize_t n_atoms, n_padded, pool_size, work
    cdef double precision, ridge, least_threshold
    # One entry per atom. `limits` are the thresholds, but infinite for atoms that cannot enter.
    cdef double* targets
    cdef double* thresholds
    cdef double* limits
    cdef double* norms
    cdef double* descent
    # One entry per atom of the support. `drift` is what its optimality condition is off by.
    cdef int[::1] support
    cdef double* codes
    cdef double* signs
    cdef double* drift
    cdef double* column
    cdef double* direction
    cdef double* pool_gram  # a row of POOL inner products
    # One entry per candidate.
    cdef int pool[POOL]
    cdef double pool_targets[POOL]
    cdef double pool_limits[POOL]
    cdef double pool_descent[POOL]

    def __cinit__(self, norms, double precision):
        cdef Py_ssize_t j
        cdef const double[::1] given = norms
        self.n_atoms, self.precision = len(norms), precision
        self.pool_size = min(POOL, padded(self.n_atoms))
        self.n_padded = round_up(self.n_atoms, self.pool_size)
        self.inverse = Inverse(self.n_padded)
        self.kernels = self.inverse.kernels
        self.support = np.zeros(self.n_padded, dtype=np.intc)
        self.memory = []
        self.targets = aligned_zeros(self.memory, (10 + POOL) * self.n_padded)
        self.thresholds = self.targets + self.n_padded
        self.limits = self.thresholds + self.n_padded
        self.norms = self.limits + self.n_padded
        self.descent = self.norms + self.n_padded
        self.codes = self.descent + self.n_padded
        self.signs = self.codes + self.n_padded
        self.drift = self.signs + self.n_padded
        self.column = self.drift + self.n_padded
        self.direction = self.column + self.n_padded
        self.pool_gram = self.direction + self.n_padded
        memcpy(self.norms, &given[0], self.n_atoms * sizeof(double))
        for j in range(self.n_atoms, self.n_padded):
            self.limits[j] = INFINITY

    cdef int spend(self, Py_ssize_t work) except -1 nogil:
        self.work += work + 100
        if self.work > WORK_BETWEEN_CHECKPOINTS:
            self.work = 0
            with gil:
                checkpoint()
        return 0

    cdef double aim(self, int atom, double sign) except -1 nogil:
        """From `column`, find how the codes move as `atom` enters. Return the curvature."""
        cdef Py_ssize_t i, size = self.inverse.size
        cdef double own = self.norms[atom] * self.norms[atom] + self.ridge
        cdef double explained = self.inverse.apply(self.column, -sign, self.direction)
        cdef double part, reach = own
        for i in range(size):
            part = self.direction[i] * self.norms[self.support[i]]
            reach += part * part
        self.spend(4 * size * size)
        # An atom in the span of the support has a curvature of rounding noise. With the floor its
        # step is long but finite, and another code reaches zero first.
        return larger(own - explained, self.precision * reach)

    cdef int append(self, int atom, double code, double sign, double curvature) except -1 nogil:
        cdef Py_ssize_t place = self.inverse.size
        self.support[place], self.codes[place], self.signs[place] = atom, code, sign
        self.drift[place] = 0
        self.limits[atom] = INFINITY
        return self.inverse.append(self.direction, sign, curvature)

    cdef bint advance(self, double* step) noexcept nogil:
        """Move along `direction` by `step`, or until a code is zero: then drop it and say so."""
        cdef Py_ssize_t i, last = self.inverse.size - 1
        cdef Py_ssize_t place = self.kernels.first_zero(self.codes, self.signs, self.direction,
                                                        padded(last + 1), step)
        cdef double length = step[0]
        for i in range(last + 1):
            self.codes[i] += length * self.direction[i]
        if place < 0:
            return False
        self.inverse.remove(place)
        self.limits[self.support[place]] = self.thresholds[self.support[place]]
        self.support[place], self.codes[place] = self.support[last], self.codes[last]
        self.signs[place], self.drift[place] = self.signs[last], self.drift[last]
        self.column[place], self.signs[last] = self.column[last], 0
        for i in range(POOL):
            self.pool_gram[place * POOL + i] = self.pool_gram[last * POOL + i]
        return True

    cdef int settle(self) except -1 nogil:
        """Take Newton steps until the codes are optimal for their support."""
        cdef Py_ssize_t i
        cdef double step
        while True:
            step = 1
            self.inverse.apply(self.drift, 1, self.direction)
            self.spend(4 * self.inverse.size * self.inverse.size)
            if not self.advance(&step):
                return 0
            for i in range(self.inverse.size):
                self.drift[i] *= 1 - step

    cdef int enter(self, Py_ssize_t candidate) except -1 nogil:
        cdef int atom = self.pool[candidate]
        cdef double sign = copysign(1, self.pool_descent[candidate])
        cdef double violation = fabs(self.pool_descent[candidate]) - self.thresholds[atom]
        cdef double curvature, step, length = 0
        cdef Py_ssize_t i
        for i in range(self.inverse.size):
            self.column[i] = self.pool_gram[i * POOL + candidate]
        while True:
            curvature = self.aim(atom, sign)
            step = violation / curvature
            if not self.advance(&step):
                return self.append(atom, sign * (length + step), sign, curvature)
            length += step
            violation = larger(violation - step * curvature, 0)


cdef int start_from(Solver s, const floating* gram, const floating* codes) except -1 nogil:
    cdef Py_ssize_t i, atom
    cdef double sign
    s.inverse.clear()
    for atom in range(s.n_atoms):
        if codes[atom] != 0:
            for i in range(s.inverse.size):
                s.column[i] = gram[atom * s.n_atoms + s.support[i]]
            sign = copysign(1, codes[atom])
            s.append(atom, codes[atom], sign, s.aim(atom, sign))
    return 0


cdef inline void gather_pool(Solver s, const floating* gram, Py_ssize_t place) noexcept nogil:
    cdef Py_ssize_t c
    cdef const floating* row = gram + s.support[place] * s.n_atoms
    cdef double* out = s.pool_gram + place * POOL
    for c in range(s.pool_size):
        out[c] = row[s.pool[c]]


cdef int pivot_on_pool(Solver s, const floating* gram, double noise) except -1 nogil:
    cdef Py_ssize_t c, i
    cdef double excess, least_excess = 0
    for c in range(s.pool_size):
        if s.pool[c] < 0:
            s.pool[c], s.pool_limits[c] = 0, INFINITY
        else:
            s.pool_limits[c] = s.thresholds[s.pool[c]] + noise * s.norms[s.pool[c]]
        s.pool_targets[c] = s.targets[s.pool[c]]
    for i in range(s.inverse.size):
        gather_pool(s, gram, i)
    while True:
        s.kernels.combine_doubles(s.pool_gram, POOL, &s.inverse.in_order[0], s.codes,
                                  s.inverse.size, s.pool_size, s.pool_targets, -1, s.pool_descent)
        c = s.kernels.most_violated(s.pool_descent, s.pool_limits, s.pool_size)
        if c < 0:
            return 0
        excess = fabs(s.pool_descent[c]) - s.pool_limits[c]
        if excess < least_excess:
            return 0
        # Once the pool has only weak candidates, better ones outside would soon push them out.
        least_excess = larger(least_excess, excess / 5)
        s.enter(c)
        s.pool_limits[c] = INFINITY
        gather_pool(s, gram, s.inverse.size - 1)


cdef int solve_one(Solver s, const floating* gram, double energy, double tol, int max_rounds,
                   Py_ssize_t max_support) except -1 nogil:
    cdef Py_ssize_t i, atom
    cdef double noise, slope, drift, violation, penalty, alignment, fit, loss, scale
    cdef int rounds = 0
    while True:
        combine(s.kernels, gram, s.n_atoms, &s.support[0], s.codes, s.inverse.size, s.n_atoms,
                s.targets, -1, s.descent)
        s.spend((s.inverse.size + 4) * s.n_atoms)
        # What rounding can put into an entry of the gradient, for an atom of unit norm.
        noise = sqrt(energy)
        for i in range(s.inverse.size):
            noise += fabs(s.codes[i]) * s.norms[s.support[i]]
        noise *= s.precision
        drift = penalty = alignment = fit = 0
        for i in range(s.inverse.size):
            atom = s.support[i]
            slope = s.descent[atom] - s.ridge * s.codes[i]
            s.drift[i] = slope - s.signs[i] * s.thresholds[atom]
            drift = larger(drift, fabs(s.drift[i]) - noise * s.norms[atom])
            penalty += s.thresholds[atom] * fabs(s.codes[i])
            alignment += slope * s.codes[i]
            fit += s.targets[atom] * s.codes[i]
        s.kernels.price(s.descent, s.limits, s.norms, noise, s.n_padded, s.pool_size,
                        s.pool_descent, s.pool)
        violation = drift
        for i in range(s.pool_size):
            violation = larger(violation, s.pool_descent[i])
        if violation == 0:
            return SOLVED
        loss = larger(energy - fit - alignment, 0) / 2
        scale = s.least_threshold / (s.least_threshold + violation)
        if tol > 0 and duality_gap(loss, penalty, alignment, scale) <= tol * (loss + penalty):
            return SOLVED
        if s.inverse.size > max_support:
            return TOO_DENSE
        if rounds == max_rounds:
            return OUT_OF_ROUNDS
        if drift > 0:
            s.settle()
        pivot_on_pool(s, gram, noise)
        rounds += 1


def solve(const floating[:, ::1] gram, const double[::1] norms, const floating[:, ::1] targets,
          const double[::1] energies, const floating[:, ::1] weights, double alpha,
          const double[::1] ridges, floating[:, ::1] codes, links, double precision, double tol,
          int max_rounds, Py_ssize_t max_support):
    """Improve each row of ``codes`` in turn, in place, and return its outcome.

    ``targets`` are the signals' inner products with the atoms and ``energies`` their squared norms.
    ``weights`` has one row, or one per signal. ``links`` is None or CSR: a row's target then
    gains its row of ``links @ codes``, which makes the call one Gauss-Seidel sweep over a graph.
    """
    cdef Py_ssize_t n = codes.shape[0], m = codes.shape[1], row, i, j
    if not (gram.shape[0] == gram.shape[1] == len(norms) == targets.shape[1] == weights.shape[1]
            == m > 0 and targets.shape[0] == len(energies) == len(ridges) == n
            and weights.shape[0] in (1, n) and (links is None or links.shape == (n, n))):
        raise ValueError("The shapes of the lasso's arrays disagree.")
    cdef Solver s = Solver(norms, precision)
    cdef bint linked = links is not None and links.nnz > 0
    cdef const int[::1] starts, neighbors
    cdef const double[::1] strengths
    if linked:
        starts, neighbors = links.indptr.astype(np.intc), links.indices.astype(np.intc)
        strengths = links.data.astype(np.float64)
    outcomes = np.empty(n, dtype=np.uint8)
    cdef unsigned char[::1] outcome = outcomes
    cdef double* own = s.descent if linked else s.targets
    cdef double least
    with nogil:
        for row in range(n):
            if row < weights.shape[0]:
                least = INFINITY
                for j in range(m):
                    s.thresholds[j] = alpha * weights[row, j]
                    least = s.thresholds[j] if s.thresholds[j] < least else least
                s.least_threshold = least
            memcpy(s.limits, s.thresholds, m * sizeof(double))
            for j in range(m):
                own[j] = targets[row, j]
            if linked:
                i = starts[row]
                combine(s.kernels, &codes[0, 0], m, &neighbors[0] + i, &strengths[0] + i,
                        starts[row + 1] - i, m, own, 1, s.targets)
            s.ridge = ridges[row]
            start_from(s, &gram[0, 0], &codes[row, 0])
            outcome[row] = solve_one(s, &gram[0, 0], energies[row], tol, max_rounds, max_support)
            memset(&codes[row, 0], 0, m * sizeof(floating))
            for i in range(s.inverse.size):
                codes[row, s.support[i]] = s.codes[i]
    return outcomes
