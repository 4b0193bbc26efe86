"""From the bytes of a file to a table of named columns, whatever its format."""
