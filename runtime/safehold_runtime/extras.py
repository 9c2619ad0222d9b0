"""Says which extra to install for a package that is missing."""

import sys

_FOR_REVIEWERS = ("check", "replay")  # the commands that need no more than the 'check' extra
_EXTRAS = {
    "basilisk": {"Basilisk"},
    "check": {"llvmlite", "numba", "onnx", "pydantic", "pysat"},
    "cluster": {"dask", "distributed"},
    "offline": {
        "highspy",
        "imgtool",
        "jinja2",
        "matplotlib",
        "onnxruntime",
        "pint",
        "polars",
        "scipy",
        "torch",
        "vcd",
    },
}


def missing_extra(error: Exception) -> str | None:
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        for extra, packages in _EXTRAS.items():
            if package in packages:
                if extra == "check" and sys.argv[1] not in _FOR_REVIEWERS:
                    extra = "offline"
                return (
                    f"This command needs {package}, which is not installed.\n"
                    f"Install safehold with its '{extra}' extra: pip install '.[{extra}]'"
                )
    return None
