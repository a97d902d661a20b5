"""Qualification by the methods of MIL-HDBK-1823A: probability of detection (POD) and sizing accuracy."""

from inspector.training.qualify.matching import Trial
from inspector.training.qualify.qualification import Origin, Qualification, qualify
from inspector.training.qualify.report import format_qualification, write_report

__all__ = ["Origin", "Qualification", "Trial", "format_qualification", "qualify", "write_report"]
