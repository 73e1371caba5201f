"""The fill kernel, ExecOrder-v0, baselines and evaluation."""
