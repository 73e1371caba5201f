"""What each vendor's layout settles that its files do not say."""
