"""A trading desk's jobs: plan, analyze, calibrate, and live orders."""
