"""Finite-element solvers that produce the simulators' responses. They require the `train` extra."""

# NGSolve exports its BLAS symbols to the whole process. If torch is loaded afterwards, it calls those instead
# of its own and crashes, so torch is imported first.
import torch  # noqa: F401
