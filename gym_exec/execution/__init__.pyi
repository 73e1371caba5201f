from .closed_forms import almgren_chriss as almgren_chriss
from .closed_forms import obizhaeva_wang as obizhaeva_wang
from .closed_forms import signal_value_bps as signal_value_bps
from .envs.exec_order import ExecOrderEnv as ExecOrderEnv
from .envs.exec_order import ExecOrderVectorEnv as ExecOrderVectorEnv
