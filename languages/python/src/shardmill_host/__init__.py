"""The process in which a worker runs one job's Python functions.

Its one argument is the worker's name. The job's own modules are in the folder `modules`.
"""

import sys

try:
    import bson  # noqa: F401
    import cloudpickle  # noqa: F401 (the functions' pickle refers to it)
except ModuleNotFoundError as missing:
    sys.exit(
        f"the worker {sys.argv[1]} lacks the module {missing.name}; "
        f"run: {sys.executable} -m pip install pymongo cloudpickle"
    )
