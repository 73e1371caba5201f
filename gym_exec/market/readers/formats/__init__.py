"""From bytes to tables of raw cells, whatever the file's format."""
