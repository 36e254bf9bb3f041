"""Turn a phenotypic screen into a corrected, scored, searchable atlas."""

__version__ = "0.1.0"
