"""Conversion of text cells, from a delimited file or a sheet, to typed columns."""
