"""From a policy to its verdict: ``opening``, then ``play``, ``compare`` and ``describe``. ``evaluate`` runs them."""
