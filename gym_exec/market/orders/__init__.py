"""Parent orders and a desk's fills: read from tables, or drawn."""
