"""The report as one offline page. Python formats and draws it; the script only expands and browses tables."""
