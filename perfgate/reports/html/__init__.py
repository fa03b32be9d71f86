"""The report as one offline page. Python formats and draws it; the script only expands and browses tables."""

from perfgate.reports.html.page import render

__all__ = ["render"]
