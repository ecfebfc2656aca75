"""A run's results as one HTML file that needs no network and runs no script."""

from official_bert.report.content import (
    MAX_MISTAKES,
    ClassScores,
    Confusion,
    Counts,
    Mistake,
    Report,
)
from official_bert.report.page import write_report

__all__ = [
    "MAX_MISTAKES",
    "ClassScores",
    "Confusion",
    "Counts",
    "Mistake",
    "Report",
    "write_report",
]
