"""Market data: bars, order books and orders, from files to arrays."""
