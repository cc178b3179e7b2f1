from collections.abc import Sequence
from enum import Enum

from numpy import ndarray

MAX_PIXEL: float

def supported_isas() -> list[str]: ...
def active_isa() -> str: ...
def set_isa(name: str) -> None: ...
def shared_seconds() -> float: ...
def allow_vnni(allowed: bool) -> None: ...
def multiply_add(rounds: int, threads: int) -> float: ...
def correlate(
    images: ndarray, filters: Sequence[ndarray], separable: bool, threads: int
) -> ndarray: ...
def encode(
    images: ndarray,
    filters: Sequence[ndarray],
    separable: bool,
    as_bytes: bool,
    settles_ties: bool,
    out: ndarray,
    threads: int,
) -> None: ...
def pool_codes(codes: ndarray, size: int, threads: int) -> None: ...
def extract_patches(
    images: ndarray, height: int, width: int, row_stride: int, column_stride: int, threads: int
) -> ndarray: ...
def patch_moments(
    images: ndarray,
    filters: Sequence[ndarray],
    separable: bool,
    height: int,
    width: int,
    per_map: bool,
    threads: int,
) -> ndarray: ...
def pool_maps(
    planes: ndarray, width: int, levels: Sequence[object], takes_maximum: bool, threads: int
) -> ndarray: ...
def normalize_contrast(maps: ndarray, window: int, threads: int) -> ndarray: ...
def normalize_patches(patches: ndarray, floor: float) -> None: ...
def nearest_patch_distances(planes: ndarray, neighbours: int, threads: int) -> ndarray: ...

class Coding(Enum):
    rectifier = ...
    soft_threshold = ...
    cosine = ...
    triangle = ...
    vq = ...
    llc = ...
    linear = ...
    sparse = ...

class PooledLayer:
    def __init__(
        self,
        channels: int,
        size: Sequence[int],
        stride: Sequence[int],
        contrast_floor: float,
        filters: tuple[ndarray, ndarray],
        whitening: tuple[ndarray, ndarray],
        coding: Coding,
        parameter: float,
        neighbours: int,
        atoms: ndarray,
        contrast_window: int,
        kept_bytes: int,
        second_order: bool,
        matrix_log: bool,
        takes_root: bool,
        projection: tuple[ndarray, ndarray] | None,
    ) -> None: ...
    def run(
        self,
        views: Sequence[tuple[ndarray, Sequence[object]]],
        takes_maximum: bool,
        unit_length: bool,
        standard: tuple[ndarray, ndarray] | None,
        out: ndarray,
        steps: ndarray | None,
        threads: int,
    ) -> None: ...

class Autoencoder:
    def __init__(self, inputs: ndarray, targets: ndarray, size: int, units: int) -> None: ...
    def forward(
        self, encoder: ndarray, decoder: ndarray, linear: ndarray, threads: int
    ) -> tuple[float, ndarray]: ...
    def backward(
        self, decoder: ndarray, pulls: ndarray, gradients: ndarray, threads: int
    ) -> None: ...

class Norm(Enum):
    none = ...
    l2 = ...
    hellinger = ...
    tied_rank = ...

class Layout:
    map_width: int
    max_entries: int
    def __init__(
        self,
        height: int,
        width: int,
        bits: int,
        rows: Sequence[tuple[int, int]],
        columns: Sequence[tuple[int, int]],
        averaged: bool,
        pools: ndarray,
        pool_count: int,
        norm: Norm,
    ) -> None: ...
    def build_pieces(self, codes: ndarray, threads: int) -> tuple[ndarray, ndarray, ndarray]: ...
    def piece_sizes(self, codes: ndarray, threads: int) -> ndarray: ...
    def write_pieces(
        self, codes: ndarray, starts: ndarray, columns: ndarray, values: ndarray, threads: int
    ) -> None: ...

class CellPlan:
    table_rows: int
    def __init__(self, layout: Layout) -> None: ...
    def fold(self, weights: ndarray, maps: int, tables: ndarray, threads: int) -> None: ...

class Features:
    samples: int
    columns: int
    def score(self, rows: ndarray, weights: ndarray, threads: int) -> ndarray: ...
    def add(
        self, rows: ndarray, coefficients: ndarray, weights: ndarray, threads: int
    ) -> ndarray: ...
    def squared_norms(self, threads: int) -> ndarray: ...

class DenseFeatures(Features):
    def __init__(self, values: ndarray) -> None: ...

class ByteFeatures(Features):
    def __init__(self, bytes: ndarray, steps: ndarray) -> None: ...

class SparseFeatures(Features):
    def __init__(
        self, starts: ndarray, indices: ndarray, values: ndarray, columns: int, threads: int
    ) -> None: ...
    def gram(self, other: SparseFeatures, harmonic: bool, threads: int) -> ndarray: ...

class CodeFeatures(Features):
    def __init__(self, plan: CellPlan, codes: ndarray, table_item_size: int) -> None: ...

def sweep_gram(
    gram: ndarray,
    rows: ndarray,
    labels: ndarray,
    positive_costs: ndarray,
    negative_costs: ndarray,
    duals: ndarray,
    scores: ndarray,
    gaps: ndarray,
    tolerance: float,
    sweeps: int,
    seed: int,
    threads: int,
) -> None: ...
def solve_box(
    factors: ndarray,
    factor_squares: ndarray,
    gradient: ndarray,
    curvature: ndarray,
    lower: ndarray,
    upper: ndarray,
    width: int,
    tolerance: float,
    max_sweeps: int,
    seed: int,
    threads: int,
) -> ndarray: ...
def soft_threshold(
    x: ndarray, threshold: float, weights: ndarray | None, out: ndarray, threads: int
) -> bool: ...
def shrink_step(
    codes: ndarray,
    ahead: ndarray,
    ages: ndarray,
    descent: ndarray,
    weights: ndarray,
    step: float,
    alpha: float,
    ridge: float,
) -> None: ...
def barycenter_weights(
    points: ndarray, neighbors: ndarray, ridge: float, threads: int
) -> ndarray: ...
def pivot_kernels() -> object: ...
def pair_distances(a: Features, b: Features, chi_square: bool, threads: int) -> ndarray: ...
def row_products(a: Features, b: Features, threads: int) -> ndarray: ...
def class_maxima(
    gallery: Features, gains: ndarray, labels: ndarray, probes: Features, threads: int
) -> ndarray: ...
def project_rows(rows: ndarray, mean: ndarray, weights: ndarray, threads: int) -> ndarray: ...
def assign_rows(
    rows: ndarray, weights: ndarray, biases: ndarray, by_magnitude: bool, threads: int
) -> tuple[ndarray, ndarray]: ...
def edge_maps(
    image: ndarray, filters: ndarray, cell: int | None, black: float | None, threads: int
) -> tuple[ndarray | None, ndarray]: ...
def describe_cells(
    edges: ndarray, colors: ndarray, floor: float, weights: ndarray, biases: ndarray, threads: int
) -> ndarray: ...
def gaussian_distances(
    descriptors: ndarray,
    places: ndarray,
    means: ndarray,
    regions: ndarray,
    whiteners: ndarray,
    threads: int,
) -> ndarray: ...
def warp(planes: ndarray, matrix: ndarray, height: int, width: int, threads: int) -> ndarray: ...
