"""How kernels are compiled and cached. No other package imports Numba or llvmlite."""
