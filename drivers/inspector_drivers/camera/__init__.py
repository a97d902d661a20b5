"""The camera that images the magneto-optic film."""
