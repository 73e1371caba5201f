"""Bars and orders: readers, trading hours, dense arrays, the synthetic market and samplers."""
