"""Run every benchmark that needs no data or model of yours, or one by name with its flags."""

import importlib
import sys

_SELF_CONTAINED = ("training", "labels", "commands", "large_data", "gpu_memory")
_OTHERS = ("scenes", "scene_memory", "precision", "time_to_score")

if sys.argv[1:2] and sys.argv[1] not in (*_SELF_CONTAINED, *_OTHERS):
    sys.exit(f"usage: python -m benchmarks [{'|'.join((*_SELF_CONTAINED, *_OTHERS))}] [flags]\n\n{__doc__}")
for name in sys.argv[1:2] or _SELF_CONTAINED:
    importlib.import_module(f"benchmarks.{name}").main(sys.argv[2:])
    print()
