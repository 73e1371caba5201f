"""Simulators that the user starts, and who may connect."""

import os
import socket
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from gym_exec.errors import ArgumentError
from gym_exec.sim import SimulatorExited, SimulatorNeverConnected
from gym_exec.sim.address import Address, Listener
from gym_exec.sim.protocol import GREETING
from gym_exec.sim.segment import create_file, path_to
from tests.sim.support import linux_only, make, served

TOKEN = "0123456789abcdef"


def start(command, address):
    return subprocess.Popen(command, env={**os.environ, "GYM_EXEC_SIM": address})


@pytest.fixture
def socket_file(tmp_path_factory):
    return tmp_path_factory.mktemp("s") / "s"  # Short, as the paths of sockets must be.


@pytest.mark.parametrize("language", ["c", "python"])
def test_a_simulator_that_the_user_starts_first_is_served_and_let_go(language, request, socket_file, capfd):
    command = [request.getfixturevalue("corridor")] if language == "c" else served("CartPole-v1")
    with start(command, str(socket_file)) as simulator, make(address=str(socket_file)) as env:
        env.reset()
        assert env.step(1)[1] == (-1 if language == "c" else 1)
        assert env.unwrapped.pid is None
        assert not socket_file.exists()
    assert simulator.returncode == 0
    assert f"Start it with GYM_EXEC_SIM={socket_file}" in capfd.readouterr().err


def test_the_death_of_a_users_simulator_is_seen(corridor, socket_file):
    with start([corridor], str(socket_file)) as simulator, make(address=str(socket_file)) as env:
        simulator.kill()
        simulator.wait()
        with pytest.raises(SimulatorExited, match="closed its connection"):
            env.reset()


def test_waiting_for_a_users_simulator_ends(socket_file):
    with pytest.warns(UserWarning, match="no effect without a command"), pytest.raises(SimulatorNeverConnected):
        make(address=str(socket_file), connect_timeout_s=0.1, environ={"LEVEL": "3"})
    assert not socket_file.exists()


@linux_only
@pytest.mark.parametrize("language", ["c", "python"])
def test_both_sides_speak_tcp(language, request):
    command = [request.getfixturevalue("probe")] if language == "c" else served("CartPole-v1")
    with make(command, address=f"tcp:0:{TOKEN}") as env:
        env.reset(seed=0)
        assert env.step(env.action_space.sample())[0] in env.observation_space


def test_tcp_listens_on_loopback_and_callers_without_the_token_cannot_hold_it_up():
    with closing(Listener(Address.parse(f"tcp:0:{TOKEN}"))) as listener:
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
        assert ("127.0.0.1", listener.address.target[1]) in listening
        silent, wrong, right = (socket.create_connection(listener.address.target, timeout=30) for _ in range(3))
        with silent, wrong, right:
            wrong.sendall(GREETING.pack(b"GXSM", 1, b"x" * 16))
            assert not any(listener.poll(0.01) for _ in range(10))
            assert wrong.recv(1) == b""
            right.sendall(GREETING.pack(b"GXSM", 1, TOKEN.encode()))
            with listener.poll(30)[0] as accepted:
                assert accepted.getpeername() == right.getsockname()


@linux_only
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a process as another user")
def test_another_user_is_turned_away_from_an_abstract_socket():
    with closing(Listener(Address.fresh())) as listener:
        script = f"""
import os, socket
os.setuid(65534)
stream = socket.socket(socket.AF_UNIX)
stream.connect({listener.address.target!r})
stream.sendall({GREETING.pack(b"GXSM", 1, b"")})
"""
        subprocess.run([sys.executable, "-c", script], check=True)
        assert not any(listener.poll(0.01) for _ in range(5))


def test_a_socket_file_is_private_and_replaces_only_a_dead_socket(socket_file):
    address = Address.parse(str(socket_file))
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(socket_file))
    with closing(Listener(address)):
        assert stat.S_IMODE(socket_file.stat().st_mode) == 0o600
        with pytest.raises(ArgumentError, match="Cannot listen"):
            Listener(address)
        assert socket_file.exists()
    socket_file.write_text("notes")
    with pytest.raises(ArgumentError, match="Cannot listen"):
        Listener(address)
    assert socket_file.read_text() == "notes"


@linux_only
def test_the_memory_is_private_reserved_and_has_no_name():
    with create_file(4096) as file:
        status = Path(path_to(file)).stat()
    assert (stat.S_IMODE(status.st_mode), status.st_nlink, status.st_blocks * 512) == (0o600, 0, 4096)


def test_arguments_reach_the_program_as_they_are(tmp_path):
    word = f"$(touch {tmp_path}/x); *"
    with pytest.raises(SimulatorExited) as caught:
        make([sys.executable, "-S", "-c", "import sys; sys.exit('<' + sys.argv[1] + '>')", word], quiet=True)
    assert f"<{word}>" in str(caught.value)
    assert not list(tmp_path.iterdir())
