import gym_exec
from gym_exec.experiments import Pathwise

rules = {"slicing": "participation", "bars_per_step": 10}
model = Pathwise("MlpPolicy", gym_exec.make_sb3_env("ExecOrder-v0", 128, **rules), seed=0).learn(100_000)
print(gym_exec.evaluate([model, "best_rule"], **rules).verdict[0])

from stable_baselines3 import PPO
from gym_exec.experiments import OPD, SequenceExtractor, VecTeacher

seeing = gym_exec.make_sb3_env("ExecOrder-v0", 16, observations=["recent_bars", "oracle"])
teacher = PPO("MlpPolicy", seeing, n_steps=26, batch_size=208).learn(400)
blind = VecTeacher(seeing, teacher)
extractor = {
    "features_extractor_class": SequenceExtractor,
    "features_extractor_kwargs": {"observation_names": blind.observation_names},
}
student = OPD("MlpPolicy", blind, n_steps=26, batch_size=208, policy_kwargs=extractor).learn(400)
