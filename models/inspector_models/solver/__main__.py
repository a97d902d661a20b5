"""`python -m inspector_models.solver` regenerates the shipped response files."""

from inspector_models.solver import optic, ring

ring.write_stock_responses()
optic.write_stock_responses()
