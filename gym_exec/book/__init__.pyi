from .env import ExecBookEnv as ExecBookEnv
from .env import ExecBookVectorEnv as ExecBookVectorEnv
