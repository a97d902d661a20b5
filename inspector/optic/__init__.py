"""Image processing for the magneto-optic camera: from frames to a defect's shape and size."""
