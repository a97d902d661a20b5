"""Maps of the plate: defect probabilities, inspected and uninspected areas, and remanence."""
