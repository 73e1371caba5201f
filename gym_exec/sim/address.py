"""Where the two sides meet, and how each makes sure that the other belongs to the same user."""

import hmac
import os
import re
import secrets
import selectors
import socket
import struct
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gym_exec._process import remove_dead_socket
from gym_exec.errors import ArgumentError
from gym_exec.sim.protocol import GREETING, MAGIC, MAX_TOKEN_BYTES

_LOOPBACK = "127.0.0.1"
_MAX_PATH_BYTES = 100
_MAX_CALLERS = 32


@dataclass(frozen=True)
class Address:
    """``@name`` (Linux), ``/path/to/socket``, or ``tcp:PORT:TOKEN`` on loopback."""

    text: str
    family: int
    target: str | tuple[str, int]
    token: bytes = b""

    @classmethod
    def parse(cls, text: str) -> "Address":
        tcp = re.fullmatch(rf"tcp:([0-9]{{1,5}}):([!-~]{{16,{MAX_TOKEN_BYTES}}})", text)
        # TCP cannot carry a descriptor, and only these systems give the nameless memory a path.
        if tcp and int(tcp[1]) < 1 << 16 and sys.platform in ("linux", "win32"):
            return cls(text, socket.AF_INET, (_LOOPBACK, int(tcp[1])), tcp[2].encode())
        if sys.platform != "win32" and 1 < len(os.fsencode(text)) <= _MAX_PATH_BYTES:
            if text.startswith("/"):
                return cls(text, socket.AF_UNIX, text)
            if text.startswith("@") and sys.platform == "linux":
                return cls(text, socket.AF_UNIX, "\0" + text[1:])
        raise ArgumentError(
            f"{text!r} is not an address. Use '@name' (Linux), an absolute path of at most {_MAX_PATH_BYTES} bytes "
            f"(not Windows), or 'tcp:PORT:TOKEN' with a secret of 16 to {MAX_TOKEN_BYTES} characters (Linux, Windows)."
        )

    @classmethod
    def fresh(cls) -> "Address":
        if sys.platform == "win32":
            return cls.parse(f"tcp:0:{secrets.token_hex(16)}")
        name = f"gym-exec-{secrets.token_hex(8)}"
        # A name in Linux's abstract namespace goes with its socket, however the process ends.
        return cls.parse(f"@{name}" if sys.platform == "linux" else f"{tempfile.gettempdir()}/{name}")

    @property
    def file(self) -> Path | None:
        return Path(self.text) if self.text.startswith("/") else None

    def open_socket(self) -> socket.socket:
        sock = socket.socket(self.family, socket.SOCK_STREAM)
        if self.token:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock

    def admits(self, connection: socket.socket) -> bool:
        """Abstract sockets have no permissions, so the kernel is asked who is at the other end."""
        if sys.platform == "linux" and self.text.startswith("@"):
            _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            return bool(user == os.geteuid())
        return True


class Listener:
    """Waits for one simulator. Callers that are not the owner's are dropped, and cannot hold it up."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._socket = address.open_socket()
        self._callers: dict[socket.socket, bytes] = {}
        try:
            self._bind()
        except OSError as error:
            self._socket.close()
            raise ArgumentError(f"Cannot listen at {address.text}: {error.strerror}. Pass another address.") from None
        if address.token:
            self.address = Address.parse(f"tcp:{self._socket.getsockname()[1]}:{address.token.decode()}")

    def _bind(self) -> None:
        file = self.address.file
        if file:
            remove_dead_socket(str(file))
        if self.address.token and sys.platform != "win32":
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(self.address.target)
        if file:
            file.chmod(0o600)  # Nobody can connect before listen().
        self._socket.listen()
        self._socket.setblocking(False)

    def poll(self, wait_s: float) -> tuple[socket.socket, bytes] | None:
        """The simulator's connection and its greeting, if they have come by the end of ``wait_s``."""
        with selectors.DefaultSelector() as selector:
            for sock in (self._socket, *self._callers):
                selector.register(sock, selectors.EVENT_READ, sock)
            ready = [key.data for key, _ in selector.select(wait_s)]
        for sock in ready:
            if sock is not self._socket and (greeting := self._hear(sock)):
                return sock, greeting
        if self._socket in ready:
            self._accept()
        return None

    def _accept(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            caller, _ = self._socket.accept()
            caller.setblocking(False)
            self._callers[caller] = b""
            if not self.address.admits(caller):
                self._drop(caller)
            elif len(self._callers) > _MAX_CALLERS:
                self._drop(next(iter(self._callers)))

    def _hear(self, caller: socket.socket) -> bytes | None:
        try:
            chunk = caller.recv(GREETING.size - len(self._callers[caller]))
        except OSError:
            chunk = b""
        heard = self._callers[caller] = self._callers[caller] + chunk
        token = self.address.token
        if len(heard) == GREETING.size:
            if not token or hmac.compare_digest(heard[-MAX_TOKEN_BYTES:], token.ljust(MAX_TOKEN_BYTES, b"\0")):
                return self._callers.pop(caller)
            self._drop(caller)
        elif not chunk:
            self._drop(caller)
        elif not token and not MAGIC.startswith(heard[: len(MAGIC)]):
            return self._callers.pop(caller).ljust(GREETING.size, b"\0")  # Wrong already: no need to hear it out.
        return None

    def _drop(self, caller: socket.socket) -> None:
        del self._callers[caller]
        caller.close()

    def close(self) -> None:
        if self.address.file:
            self.address.file.unlink(missing_ok=True)
        for sock in (self._socket, *self._callers):
            sock.close()
