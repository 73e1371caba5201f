"""Run configuration, training, run folders and reports."""
