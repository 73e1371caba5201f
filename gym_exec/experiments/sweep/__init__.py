"""``gym-exec sweep``.

- ``config`` reads what to try, and ``plan`` turns it into trials, named for their configs and the files that they read.
- A ``worker`` process runs them. This machine has a worker for each core, and ``cluster`` has them on Ray.
- ``folder`` keeps the finished ones, and ``report`` picks among them and joins their test results.
- ``driver`` does all of that in turn.
"""
