"""From raw cells to values: stamps, numbers and names."""
