from stable_baselines3 import PPO

from gym_exec.callbacks import SnapshotCallback
from gym_exec.unreal import export_policy

config = None  # or gym_exec.unreal.read_config("runs/drive/Configs")


class GamePPO(PPO):
    def snapshot_files(self):
        return export_policy(self, config).files()


model = GamePPO("MlpPolicy", "Pendulum-v1", n_steps=256)
model.learn(512, SnapshotCallback("snapshots", every_steps=256))
export_policy(model, config).save("for_unreal")  # or just once

from gym_exec.unreal import read_network, read_networks

network = read_network("for_unreal/policy.bin")  # a path or bytes; loads no torch
print(network.input_size, network.output_size, [layer.kind for layer in network.root.walk()])

module = network.to_torch()  # trainable
assert module.to_network().to_bytes() == network.to_bytes()

policy, critic, encoder, decoder = read_networks("snapshots")  # the newest set
