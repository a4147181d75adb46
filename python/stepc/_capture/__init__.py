"""Turns a function of PyTorch modules into a graph of the library."""

from .captured import Captured
from .strategy import capture
from .task import Task, in_mode

__all__ = ["Captured", "Task", "capture", "in_mode"]
