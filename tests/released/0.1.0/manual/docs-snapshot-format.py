import hashlib
import json

import numpy as np
from safetensors.numpy import load_file
from stable_baselines3 import PPO

from gym_exec.snapshots import write_snapshot

model = PPO("MlpPolicy", "CartPole-v1", seed=0)
folder = write_snapshot(model, "example")

manifest = json.loads((folder / "snapshot.json").read_bytes())
assert manifest["format_version"] == 1
checksum = manifest.pop("checksum")
assert checksum == hashlib.sha256(json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
for name, file in manifest["files"].items():
    assert file["sha256"] == hashlib.sha256((folder / name).read_bytes()).hexdigest()

tensors, network = load_file(folder / "weights.safetensors"), manifest["policy"]["network"]
x = observation = np.float32([0.1, -0.2, 0.05, 0.3])
for layer in network["body"] + network["output"]:
    if layer["op"] == "tanh":
        x = np.tanh(x)
    else:
        x = tensors[layer["weight"]["tensor"]] @ x + tensors[layer["bias"]["tensor"]]
assert x.argmax() == model.predict(observation, deterministic=True)[0]
