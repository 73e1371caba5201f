"""From rows of bars to a ``Market``, and the figures that follow from it."""
