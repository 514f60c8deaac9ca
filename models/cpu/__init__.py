"""Faster forms of some layers on a CPU. Those in numba are imported on first use, which only training makes."""
