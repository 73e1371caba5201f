"""A custom trainer for the engine: set CustomTrainerModulePath to this folder, TrainerFileName to gym_exec_trainer."""

from gym_exec.unreal import train

__all__ = ["train"]
