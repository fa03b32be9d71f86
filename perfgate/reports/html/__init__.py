"""The report as one page that opens offline. Python words and draws it; the script only unfolds and browses tables."""

from perfgate.reports.html.page import render

__all__ = ["render"]
