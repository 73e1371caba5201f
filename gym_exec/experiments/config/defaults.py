"""Settings that work, for whatever a config leaves open. A run saves them, so later changes here do not alter it."""

from gym_exec._json import Json
from gym_exec.errors import ArgumentError, suggest
from gym_exec.experiments.config.schema import AlgorithmPart, RunConfig, problem_of
from gym_exec.experiments.plugins import registry
from gym_exec.order_env import EXEC_BOOK, EXEC_ORDER, plain_id, problem_type

# Whole returns, with no bootstrapping. An order that is behind is mostly on a thin day, where there is more to save, so
# a critic learns that being behind is good; a policy that leans on it falls behind on purpose.
_PPO: Json = {
    "n_steps": 26,
    "batch_size": 1664,
    "n_epochs": 4,
    "gamma": 1.0,
    "gae_lambda": 1.0,
    "learning_rate": {"from": 2e-3, "to": 0.0},
}
_NARROW: Json = {"log_std_init": -2.0}  # around 0, the forecast's own pace, so that learning starts from vwap
# Over hundreds of steps whole returns are too noisy, and the advantage reward credits each decision at once anyway.
_FOR_LONG_EPISODES: Json = {
    "gae_lambda": 0.3,
    "learning_rate": {"from": 3e-4, "to": 0.0},
    "policy_kwargs": {"log_std_init": -3.0},
}
_MOST_STEPS_OF_A_SHORT_EPISODE = 40
# The action "tilt" is narrower than "pace", so it takes more noise and larger updates.
_FOR_TILT: Json = {
    "gae_lambda": 0.3,
    "learning_rate": {"from": 1e-3, "to": 0.0},
    "policy_kwargs": {"log_std_init": -1.5},
}
# The envs run in step with one another, so a rollout of less than a day would hold one part of it alone.
_PPO_FOR_TILT = 600_000, 128, _PPO | {"n_steps": 78, "policy_kwargs": {"activation_fn": "ReLU"}}
# With a decision every bar, neighbouring steps say much the same, so half as many in smaller minibatches do as well.
_PATHWISE_FOR_EVERY_BAR: Json = {"batch_size": 1024, "policy_kwargs": {"activation_fn": "ReLU"}}
_OFF_POLICY: Json = {"gamma": 0.8, "batch_size": 512, "buffer_size": 200_000, "train_freq": 1, "gradient_steps": 1}
_SOFT: Json = _OFF_POLICY | {"learning_rate": {"from": 2e-3, "to": 0.0}, "ent_coef": 0.002, "learning_starts": 0}
_DQN: Json = _OFF_POLICY | {
    "learning_rate": {"from": 2e-3, "to": 0.0},
    "target_update_interval": 6400,
    "exploration_initial_eps": 0.5,
    "exploration_fraction": 0.3,
    "exploration_final_eps": 0.1,
}
_SMALL: Json = {"net_arch": [64, 64]}

# By algorithm: steps, envs and arguments.
_FOR_BARS: dict[str, tuple[int, int, Json]] = {
    "pathwise": (2_000_000, 128, {"learning_rate": {"from": 3e-3, "to": 0.0}}),
    "ppo": (1_500_000, 256, _PPO | {"policy_kwargs": _NARROW, "learning_rate": {"from": 1e-3, "to": 0.0}}),
    "opd": (500_000, 256, _PPO | {"policy_kwargs": _NARROW, "distill_coef": 0.01}),
    "maskable_ppo": (1_000_000, 256, _PPO),
    "recurrent_ppo": (400_000, 256, _PPO | {"policy_kwargs": _NARROW | {"lstm_hidden_size": 32}}),
    "a2c": (1_000_000, 256, {"gamma": 1.0, "gae_lambda": 0.3, "policy_kwargs": _NARROW}),
    "sac": (300_000, 64, _SOFT | {"policy_kwargs": _SMALL}),
    "tqc": (300_000, 64, _SOFT | {"policy_kwargs": _SMALL | {"n_quantiles": 8}, "top_quantiles_to_drop_per_net": 0}),
    "dqn": (600_000, 64, _DQN),
    "qrdqn": (600_000, 64, _DQN | {"policy_kwargs": {"n_quantiles": 8}}),
}
# A fill's cost shows within a few steps, so a short trace suffices. Many small updates, with ReLU, find what is worth
# most in a queue, which fewer and larger ones miss.
_BOOK_PPO: Json = {
    "n_steps": 40,
    "batch_size": 1024,
    "n_epochs": 2,
    "gamma": 1.0,
    "gae_lambda": 0.8,
    "ent_coef": 0.01,
    "learning_rate": {"from": 3e-3, "to": 0.0},
    "policy_kwargs": {"activation_fn": "ReLU"},
}
# An algorithm that is not listed here is set as for bars.
_FOR_BOOKS = {"ppo": (8_000_000, 512, _BOOK_PPO), "maskable_ppo": (6_000_000, 512, _BOOK_PPO)}
_AS_THE_LIBRARY_HAS_IT = RunConfig(steps=100_000, n_envs=1, normalize=False)
_DISCRETE_ONLY = ("maskable_ppo", "dqn", "qrdqn")
_CONTINUOUS_ONLY = ("sac", "tqc", "td3")
_BARS_ONLY = ("pathwise", "opd")
_OFF_POLICY_NAMES = ("sac", "tqc", "td3", "dqn", "qrdqn")

_SHARES_FIXED: Json = {"env.slicing": "profile", "env.action": "pace"}
# A known answer is for even bars, in which any number of shares can be had at a linear cost.
_PLAIN: Json = _SHARES_FIXED | {
    "env.order_size": 0.05,
    "env.participation_cap": None,
    "env.price_limit": None,
    "env.impact": "linear",
    "env.impact_coef": 0.5,
}
_EVERY_BAR: Json = {"env.bars_per_step": 1, "env.observations": ["volume", "market", "clock", "volatility"]}
PRESETS: dict[str, Json] = {
    "almgren_chriss": _PLAIN
    | {"env.bars": "synthetic:almgren_chriss", "env.bars_per_step": 1, "env.risk_aversion": 0.002, "steps": 200_000},
    "obizhaeva_wang": _PLAIN
    | {
        "env.bars": "synthetic:obizhaeva_wang",
        "env.bars_per_step": 1,
        "env.impact": "transient",
        "env.impact_half_life_bars": 8,
        "steps": 300_000,
    },
    "null": _PLAIN | {"env.bars": "synthetic:null", "env.bars_per_step": 30, "env.drift_weight": 1, "steps": 200_000},
    "signal": _PLAIN
    | {
        "env.bars": "synthetic:signal",
        "env.bars_per_step": 30,
        "env.drift_weight": 1,
        "env.impact_coef": 5,
        "env.features": ["signal"],
        "steps": 200_000,
    },
    "adaptive": _EVERY_BAR | _SHARES_FIXED | {"steps": 3_000_000},
    "desk": _EVERY_BAR | {"env.slicing": "participation", "algorithm.name": "pathwise", "snapshots": 4},
    "terms": {
        "env.order_terms": "mixed",
        "env.observations": ["terms"],
        "env.action": "pace",
        "algorithm.name": "pathwise",
        "snapshots": 4,
    },
}


def preset(name: str) -> Json:
    if name not in PRESETS:
        raise ArgumentError(f"There is no preset {name!r}. {suggest(name, PRESETS)}")
    chosen = dict(PRESETS[name])
    if name == "adaptive":  # it meets adaptive_vwap too, which the standard baselines leave out
        chosen["baselines"] = [*problem_type(EXEC_ORDER).standard_baselines, "adaptive_vwap"]
    return chosen


def preset_for(name: str, config: RunConfig) -> Json:
    """The preset as it fits a config's algorithm and version."""
    chosen = preset(name)
    if registry.canonical("algorithm", config.algorithm.name) in _DISCRETE_ONLY:
        chosen.pop("env.action", None)
    if name == "desk" and config.has_earlier_defaults:
        chosen["env.auction"] = "separate"
    return chosen


def resolved(config: RunConfig, begun: RunConfig | None = None) -> RunConfig:
    """With steps, envs, normalisation and the algorithm's arguments all spelled out.

    A run that goes on takes them from the config that it was ``begun`` with, since defaults may have changed since.
    """
    name = registry.canonical("algorithm", config.algorithm.name)
    family = _family(name)
    if begun is not None:
        defaults = begun
    elif not config.tuned:
        defaults = _AS_THE_LIBRARY_HAS_IT
    else:
        defaults = _for_orders(config, family) if config.executes_orders else _for_other_envs(family)
    changes = _needed_by(family, config) if config.executes_orders else {}
    changes |= {
        "algorithm": _merged({"name": name} | defaults.algorithm.arguments, config.algorithm.arguments),
        "steps": config.steps or defaults.steps,
        "n_envs": config.n_envs or defaults.n_envs,
        "normalize": defaults.normalize if config.normalize is None else config.normalize,
    }
    return config.updated(changes)


def _for_orders(config: RunConfig, family: str) -> RunConfig:
    tuned = _FOR_BARS | (_FOR_BOOKS if plain_id(config.env.name) == EXEC_BOOK else {})
    steps, n_envs, arguments = tuned.get(family, (300_000, 64, {}))
    if family in ("ppo", "opd", "recurrent_ppo", "maskable_ppo") and tuned[family] is _FOR_BARS[family]:
        problem = problem_of(config)
        is_long = problem.steps_per_episode(problem.select("all")) > _MOST_STEPS_OF_A_SHORT_EPISODE
        if family == "maskable_ppo":
            if is_long and not config.has_earlier_defaults:  # an earlier sweep's trials must stay alike
                arguments = arguments | {"gae_lambda": _FOR_LONG_EPISODES["gae_lambda"]}
        elif problem.settings.action == "tilt":
            steps, n_envs, arguments = _PPO_FOR_TILT if family == "ppo" else tuned[family]
            arguments = _merged(arguments, _FOR_TILT)
        elif is_long:
            arguments = _merged(arguments, _FOR_LONG_EPISODES)
    if family == "pathwise" and _tilts_every_bar(config):
        steps, arguments = steps // 2, arguments | _PATHWISE_FOR_EVERY_BAR
    if "n_steps" in arguments:  # the same rollout, however many envs share it
        arguments = arguments | {"n_steps": -(-arguments["n_steps"] * n_envs // (config.n_envs or n_envs))}
    # The built-in columns are scaled already, and users' own may not be.
    normalize = bool(config.env.arguments.get("features"))
    return RunConfig(steps=steps, n_envs=n_envs, algorithm=AlgorithmPart(**arguments), normalize=normalize)


def _tilts_every_bar(config: RunConfig) -> bool:
    settings = config.settings_type.from_kwargs(**config.env_arguments)
    return [getattr(settings, name, None) for name in ("action", "bars_per_step")] == ["tilt", 1]


def _for_other_envs(family: str) -> RunConfig:
    if family in _OFF_POLICY_NAMES:
        return RunConfig(steps=50_000, n_envs=1, normalize=False)
    arguments: Json = {"n_steps": 128, "batch_size": 256} if family.endswith("ppo") else {}
    return RunConfig(steps=100_000, n_envs=8, algorithm=AlgorithmPart(**arguments), normalize=True)


def _needed_by(family: str, config: RunConfig) -> Json:
    """What an algorithm wants of an order env, where the config does not say."""
    env, is_book = config.env.arguments, plain_id(config.env.name) == EXEC_BOOK
    if family in _DISCRETE_ONLY:
        return {"env.action": env.get("action", "discrete")}
    if is_book:
        return {"env.action": env.get("action", "continuous")} if family in _CONTINUOUS_ONLY else {}
    if family == "pathwise":  # it reads no rewards, and these are cheap
        return {"env.reward": env.get("reward", "objective")}
    if family == "opd" and "observations" not in env and config.model is None:
        return {"env.observations": ["recent_bars"], "model": "sequence"}
    return {}


def applies_to(algorithm: str, env_id: str, action: str) -> bool:
    """Whether an algorithm can learn in an order env with this action."""
    family = _family(registry.canonical("algorithm", algorithm))
    if family in _BARS_ONLY and env_id != EXEC_ORDER:
        return False
    return family not in (_CONTINUOUS_ONLY if action == "discrete" else _DISCRETE_ONLY)


def _family(name: str) -> str:
    """The built-in algorithm that this one is, or derives from; it gets the same settings."""
    built_in = {known.replace("_", ""): known for known in (*_FOR_BARS, *_OFF_POLICY_NAMES)}
    ancestors = (base.__name__.lower() for base in registry.find("algorithm", name).__mro__)
    return next((built_in[ancestor] for ancestor in ancestors if ancestor in built_in), name)


def _merged(defaults: Json, given: Json) -> Json:
    merged = defaults | given
    if isinstance(given.get("policy_kwargs"), dict):
        merged["policy_kwargs"] = defaults.get("policy_kwargs", {}) | given["policy_kwargs"]
    return merged
