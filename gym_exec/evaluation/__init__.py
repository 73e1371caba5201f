"""For any order env: playing policies, what they were trained with, statistics and verdicts."""
