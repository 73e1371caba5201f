"""Stands in for the plugin's own train.py: it imports the custom trainer module, and calls its ``train``."""

import importlib
import sys

if "-m" in sys.argv:  # 5.6
    folder, module = (sys.argv[sys.argv.index(flag) + 1] for flag in ("-p", "-m"))
    stock_arguments = ({}, None, [])
else:
    folder, module = sys.argv[1:3]
    stock_arguments = ({}, None)
sys.path.append(folder)
importlib.import_module(module).train(*stock_arguments)
