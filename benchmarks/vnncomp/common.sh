# What the three scripts share. Their first argument is the version of the harness's interface.
if [ "${1:-}" != v1 ]; then
    echo "The first argument must be v1." >&2
    exit 1
fi
root=$(realpath "$(dirname "$0")/../..")
: "${SAFEHOLD_VENV:=$root/.venv}"
