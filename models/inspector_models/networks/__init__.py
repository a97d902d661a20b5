"""PyTorch network architectures. Importing them requires the `train` extra.

The attribute names of submodules, parameters and buffers are the keys of stored checkpoints.
"""
