"""The compiled kernels, as validated functions on arrays."""

__all__: list[str] = []
