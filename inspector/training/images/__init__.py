"""Training of whole-image classifiers, shared by `inspector train FOLDER` and the MONDI reproduction."""
