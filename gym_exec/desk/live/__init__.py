"""Live orders, on bars and in a book. They run without torch."""
