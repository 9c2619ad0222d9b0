#!/usr/bin/env bash
# Called as: run_instance.sh v1 CATEGORY ONNX VNNLIB RESULT SECONDS
set -euo pipefail
source "$(dirname "$0")/common.sh"

rm -f -- "$5"
# The competition's verdicts are for exact arithmetic. The harness reads only the result file.
"$SAFEHOLD_VENV/bin/safehold" verify --arithmetic real --result "$5" --timeout "$6" -- "$3" "$4" ||
    [ -s "$5" ] || echo error >"$5"
