"""The default magneto-optic model: its simulated datasets, its training and its evaluation.

The model has two networks. The finder locates a flaw in a frame, and the shaper classifies and sizes a slot.
"""
