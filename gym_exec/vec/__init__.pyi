from .amp import VecAMPReward as VecAMPReward
from .resilient.check import EnvCheckError as EnvCheckError
from .resilient.supervisor import Health as Health
from .resilient.vec_env import ResilientVecEnv as ResilientVecEnv
