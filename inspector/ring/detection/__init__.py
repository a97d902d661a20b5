"""Classifies preprocessed readings, and locates the defects that they indicate."""
