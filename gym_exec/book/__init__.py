"""ExecBook-v0: where to place each child order, on a replayed order book."""
