"""What each kind of table must hold: bars, orders, fills and stock splits."""
