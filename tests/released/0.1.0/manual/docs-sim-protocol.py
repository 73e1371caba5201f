import subprocess
import sys
from pathlib import Path

Path("bare.py").write_text("""
import mmap, os, socket, struct

stream = socket.socket(socket.AF_UNIX)
stream.connect(os.environ["GYM_EXEC_SIM"].replace("@", "\\0", 1))

def receive(letter):
    found, length = struct.unpack("<cI", stream.recv(5, socket.MSG_WAITALL))
    body = stream.recv(length, socket.MSG_WAITALL)
    assert found == letter, body
    return body

stream.sendall(struct.pack("<4sI32x", b"GXSM", 1))
receive(b"A")
fields = [struct.pack("<6B2d", role, 1, 7, 0, 0, 0, 0, 9) for role in (0, 1)]  # Discrete(10), twice
declaration = struct.pack("<3I", 1, 0, 2) + b"".join(fields)
stream.sendall(b"D" + struct.pack("<I", len(declaration)) + declaration)
offer = receive(b"M")
todo, _, _, reward, terminated, _, observation, final, action, size = range(65600, 66240, 64)
assert struct.unpack("<Q", offer[:8]) == (size,)
memory = mmap.mmap(os.open(offer[8:], os.O_RDWR), size)
stream.sendall(b"R")

while (turn := stream.recv(1)) >= b"\\x80":
    chosen = struct.unpack_from("<q", memory, action)[0] if memory[todo] == 1 else 0
    struct.pack_into("<d", memory, reward, chosen)
    memory[terminated] = chosen == 9
    if memory[terminated] and memory[0]:  # autoreset
        struct.pack_into("<q", memory, final, chosen)
        chosen = 0
    if memory[todo]:
        struct.pack_into("<q", memory, observation, chosen)
    stream.sendall(turn)
""")
subprocess.run(
    [Path(sys.executable).with_name("gym-exec"), "sim", "check", "--", sys.executable, "bare.py"], check=True
)
