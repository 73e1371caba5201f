"""``gym-exec sweep``.

- ``config`` reads what to try, ``plan`` turns it into trials, and ``inputs`` finds the files that they read.
- ``trial`` runs one, in a ``worker`` process. ``local`` has a worker for each core, and ``cluster`` has them on Ray.
- ``folder`` keeps the finished ones, ``choice`` picks among them, and ``report`` joins their test results.
- ``driver`` does all of that in turn.
"""
