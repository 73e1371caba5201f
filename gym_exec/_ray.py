"""The way to a Ray cluster that the user has started. Nothing here starts one."""

import logging
import socket
from typing import Any
from urllib.parse import urlsplit

from gym_exec.errors import ArgumentError, MissingExtraError

_CONNECT_TIMEOUT_S = 10.0


def connect(address: str) -> Any:
    """The ``ray`` module, connected. A connection that the process already has is used as it is."""
    try:
        import ray
    except ImportError as error:
        raise MissingExtraError("Ray is not installed. Run: pip install 'gym-exec[ray]'") from error
    place = None if address == "auto" else _host_and_port(address)
    if ray.is_initialized():
        return ray
    try:
        if place is not None:  # Ray itself would keep trying for many minutes
            socket.create_connection(place, _CONNECT_TIMEOUT_S).close()
        ray.init(address=address, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ImportError) as error:
        raise ArgumentError(
            f"Cannot join a Ray cluster at {address}: {str(error).rstrip('.')}. Start one with `ray start --head`, and "
            "run this on one of its nodes."
        ) from error
    return ray


def _host_and_port(address: Any) -> tuple[str, int]:
    """Refuses the likes of "local" and "", for which Ray would start a cluster of its own."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and not parts.path:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise ArgumentError(f"A Ray address is HOST:PORT, or auto for the cluster on this machine; got {address!r}.")
