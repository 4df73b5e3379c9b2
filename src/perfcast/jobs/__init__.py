"""Rooflines of cluster jobs, their applications and their waste."""

from typing import TYPE_CHECKING

from perfcast.core.lazy import lazy_exports

if TYPE_CHECKING:
    from perfcast.jobs.features.extraction import write_features
    from perfcast.jobs.recognition.classification import classify
    from perfcast.jobs.recognition.evaluation import evaluate
    from perfcast.jobs.recognition.training import train
    from perfcast.jobs.roofline import rooflines
    from perfcast.jobs.scan import read_jobs
    from perfcast.jobs.source import Source
    from perfcast.jobs.waste.audit import find_waste
    from perfcast.jobs.waste.thresholds import Thresholds

__all__ = [
    "Source",
    "Thresholds",
    "classify",
    "evaluate",
    "find_waste",
    "read_jobs",
    "rooflines",
    "train",
    "write_features",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "Source": "source",
        "Thresholds": "waste.thresholds",
        "classify": "recognition.classification",
        "evaluate": "recognition.evaluation",
        "train": "recognition.training",
        "find_waste": "waste.audit",
        "read_jobs": "scan",
        "rooflines": "roofline",
        "write_features": "features.extraction",
    },
)
