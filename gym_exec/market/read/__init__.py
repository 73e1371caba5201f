"""From any file to a table, and from its cells to stamps, numbers and names."""
