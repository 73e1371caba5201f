"""From rows to arrays: the trading hours, the grid of bars, and checks of quality."""
