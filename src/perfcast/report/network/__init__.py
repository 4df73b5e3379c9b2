"""The page of each result of `network`."""

PAGES = {"Inspection": "inspection.inspection_page"}
