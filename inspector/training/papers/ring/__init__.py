"""The ring paper: G. Psuj, Sensors 18(1), 292, 2018."""
