"""Question files and data sets, read into one record type."""
