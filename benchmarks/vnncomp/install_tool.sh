#!/usr/bin/env bash
# VNN-COMP's harness calls this once, as: install_tool.sh v1
set -euo pipefail
source "$(dirname "$0")/common.sh"

python3 -m venv "$SAFEHOLD_VENV"
"$SAFEHOLD_VENV/bin/pip" install -q -c "$root/constraints.txt" "${root}[offline]"
"$SAFEHOLD_VENV/bin/python" "$root/benchmarks/vnncomp/compile.py"
