"""Models that classify a whole image: the MONDI paper's, and those trained on a user's images."""
