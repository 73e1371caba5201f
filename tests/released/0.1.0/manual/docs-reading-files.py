from pathlib import Path

import gym_exec

Path("SAP.csv").write_text("""Minute bars

Date;Time;Last;Volume
16.01.2024;09:01;143,52;12.400
16.01.2024;09:00;143,40;51.250
""")
bars = gym_exec.read_bars("SAP.csv")
print(bars)
print(bars.attrs["notes"])
