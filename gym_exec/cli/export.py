"""``gym-exec export``: a saved Stable-Baselines3 model becomes a snapshot."""

from pathlib import Path
from typing import Annotated

import typer

from gym_exec.errors import ArgumentError


def export(
    model: Annotated[Path, typer.Argument(help="A file that model.save() wrote; with --c-header, also a snapshot.")],
    out: Annotated[Path | None, typer.Option(help="The snapshot's folder.", show_default="MODEL-snapshot")] = None,
    vec_normalize: Annotated[Path | None, typer.Option(help="The file that VecNormalize.save() wrote.")] = None,
    no_vec_normalize: Annotated[
        bool, typer.Option("--no-vec-normalize", help="State that observations were not normalised.")
    ] = False,
    frame_stack: Annotated[int, typer.Option(min=1, help="VecFrameStack's n_stack, if it was used.")] = 1,
    onnx: Annotated[bool, typer.Option("--onnx", help="Also write policy.onnx.")] = False,
    c_header: Annotated[
        Path | None, typer.Option(help="Write one C header, such as pilot.h, and a snapshot only for --out or --onnx.")
    ] = None,
    best: Annotated[bool, typer.Option("--best", help="The best snapshot of a folder, not the newest.")] = False,
) -> None:
    """Convert a saved Stable-Baselines3 model to a snapshot. Loading it unpickles, so use only files you trust."""
    from gym_exec.snapshots import load_snapshot, write_c_header

    if vec_normalize is not None and no_vec_normalize:
        raise ArgumentError("Give --vec-normalize or --no-vec-normalize, not both.")
    if c_header is not None and model.is_dir():
        if out or vec_normalize or no_vec_normalize or frame_stack > 1 or onnx:
            raise ArgumentError(f"{model} is exported already, so only --best goes with --c-header.")
        snapshot = load_snapshot(model, best=best)
        print(f"Wrote {write_c_header(snapshot, c_header)}: {snapshot.algorithm} at timestep {snapshot.timestep}.")
        return
    if best:
        raise ArgumentError("--best chooses from a folder of snapshots, for --c-header.")

    from gym_exec.snapshots.convert import load_model, load_normalizer, rebuild_env
    from gym_exec.snapshots.export import make_snapshot, write_snapshot
    from gym_exec.snapshots.normalized import was_normalized

    with_suffix = Path(f"{model}.zip")  # model.save() adds the suffix, so users may never have typed it
    source = with_suffix if with_suffix.is_file() and not model.is_file() else model
    loaded = load_model(source)
    if vec_normalize is None and not no_vec_normalize:
        nearby = _statistics_near(source)
        if was_normalized(loaded) or nearby:
            sign = "was trained under VecNormalize" if was_normalized(loaded) else "has a VecNormalize file beside it"
            raise ArgumentError(
                f"{source} {sign}, and without those statistics its actions would be wrong. Pass --vec-normalize "
                f"{nearby[0] if len(nearby) == 1 else 'FILE'}, or --no-vec-normalize if observations were not "
                "normalised."
            )
    normalizer = None if vec_normalize is None else load_normalizer(vec_normalize)
    env = rebuild_env(loaded, normalizer, frame_stack)
    normalisation = "with" if normalizer is not None and normalizer.norm_obs else "without"
    policy = f"{type(loaded).__name__} at timestep {loaded.num_timesteps}, {normalisation} observation normalisation"
    if c_header is not None:
        print(f"Wrote {write_c_header(make_snapshot(loaded, env=env), c_header)}: {policy}.")
    if c_header is None or out or onnx:  # A snapshot is never overwritten, so a stray one would bar the next export.
        path = write_snapshot(loaded, out or source.with_name(f"{source.stem}-snapshot"), env=env, onnx=onnx)
        print(f"Wrote {path}: {policy}.")


def _statistics_near(model: Path) -> list[Path]:
    """Where CheckpointCallback, RL Zoo and most users save VecNormalize: beside the model or one folder down."""
    files = [*model.parent.glob("*.pkl"), *(model.parent / model.stem).glob("*.pkl")]
    return sorted(file for file in files if "vecnorm" in file.name.lower().replace("_", ""))
