"""Starts cohort_tree, and then the sitecustomize that this one hides."""

import os
import sys


def _start():
    # type: () -> None
    if sys.version_info < (3, 6):
        return
    import cohort_tree

    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    cohort_tree.install(here)
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


_start()
