"""What describes a run: its keys, its files and its defaults."""
