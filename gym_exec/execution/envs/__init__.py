"""ExecOrder-v0 over its kernel: settings, the batch, the envs and their observations."""
