"""``gym-exec sweep``.

- ``config`` reads what to try, ``plan`` turns it into trials, and ``inputs`` finds the files that they read.
- ``trial`` runs one, in a ``worker`` process. This machine has a worker for each core, and ``cluster`` has them on Ray.
- ``folder`` keeps the finished ones, and ``report`` picks among them and joins their test results.
- ``driver`` does all of that in turn.
"""
