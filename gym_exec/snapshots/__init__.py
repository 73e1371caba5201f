"""Trained policies as checksummed files, and a runtime for them that needs neither torch nor the trainer."""

from typing import TYPE_CHECKING

from gym_exec._lazy import lazy_exports
from gym_exec.snapshots.errors import ExportError, SnapshotError, SnapshotWarning

if TYPE_CHECKING:
    from gym_exec.snapshots.export import make_snapshot, write_snapshot
    from gym_exec.snapshots.follow import SnapshotFollower
    from gym_exec.snapshots.foreign import write_mlp_snapshot, write_onnx_snapshot
    from gym_exec.snapshots.runtime import Snapshot, load_snapshot

__all__ = [
    "ExportError",
    "Snapshot",
    "SnapshotError",
    "SnapshotFollower",
    "SnapshotWarning",
    "load_snapshot",
    "make_snapshot",
    "write_mlp_snapshot",
    "write_onnx_snapshot",
    "write_snapshot",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "Snapshot": ".runtime",
        "SnapshotFollower": ".follow",
        "load_snapshot": ".runtime",
        "make_snapshot": ".export",
        "write_mlp_snapshot": ".foreign",
        "write_onnx_snapshot": ".foreign",
        "write_snapshot": ".export",
    },
)
