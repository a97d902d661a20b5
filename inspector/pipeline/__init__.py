"""The two pure stages, detection and assessment. They use no I/O and no clock; chunking has no effect."""
