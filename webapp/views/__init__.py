"""One module for each page, or part of a page."""
