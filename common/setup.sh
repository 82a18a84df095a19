#!/usr/bin/env bash
# Run the fetch.py beside a task's setup.sh, with the active environment's Python or else the one `make` installed.
set -euo pipefail
task="$(dirname "$1")"
shift
python=python3
if [[ -z "${VIRTUAL_ENV:-}" && -x "$task/../.venv/bin/python" ]]; then
  python="$task/../.venv/bin/python"
fi
exec "$python" "$task/fetch.py" "$@"
