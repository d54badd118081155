"""Linux's modules: when and where each was loaded, and a file for each load."""

from .history import ModuleHistory
from .search import Folders, checked_folders

__all__ = ["Folders", "ModuleHistory", "checked_folders"]
