"""Order books: rebuilt from any feed, cleaned, stored, and cut into parent orders."""
