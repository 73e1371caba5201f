__import__('subprocess').run(['bash', '-euo', 'pipefail', '-c', 'gym-exec data demo\ngym-exec data check demo/bars.csv --calendar XNYS\n'], check=True)
__import__('subprocess').run(['bash', '-euo', 'pipefail', '-c', 'gym-exec train --bars demo/bars.csv --calendar XNYS --preset desk --steps 200000 --out run\n'], check=True)
import pandas as pd

order = {"order_id": "T1", "instrument": "SYN00", "date": "2024-01-31", "side": "buy", "amount": 80_000, "end": "12:00"}
pd.DataFrame([order]).to_csv("tomorrow.csv", index=False)

__import__('subprocess').run(['bash', '-euo', 'pipefail', '-c', 'gym-exec plan tomorrow.csv --bars demo/bars.csv --policy run --out plan\n'], check=True)
__import__('subprocess').run(['bash', '-euo', 'pipefail', '-c', 'gym-exec analyze demo/fills.csv --bars demo/bars.csv --orders demo/orders.csv --policy run --out analysis\n'], check=True)
import pandas as pd

orders = pd.read_csv("analysis/orders.csv")
desk = orders[orders["policy"] == "desk"]
print(desk.groupby("broker")[["size", "slippage_vwap_bps", "cost_bps"]].mean())

__import__('subprocess').run(['bash', '-euo', 'pipefail', '-c', 'gym-exec calibrate demo/fills.csv --bars demo/bars.csv --orders demo/orders.csv\n'], check=True)