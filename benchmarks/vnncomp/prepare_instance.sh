#!/usr/bin/env bash
# Called before each instance, as: prepare_instance.sh v1 CATEGORY ONNX VNNLIB
# The rules allow no analysis here, and all is compiled already. An exit code but 0 skips it.
set -euo pipefail
source "$(dirname "$0")/common.sh"

test -x "$SAFEHOLD_VENV/bin/safehold" -a -r "$3" -a -r "$4"
