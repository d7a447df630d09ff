"""The one viewer of scans, for every page that shows them.

A `View` is a scan as a page holds it, and viewer.html shows the views of one eye.
"""

from amdprog.reporting.viewer.view import View

__all__ = ["View"]
