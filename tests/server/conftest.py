import contextlib
import functools

import pytest

from tests.server.support import loaded, serving


@pytest.fixture(scope="module")
def served():
    """From the name of one of `support.MODELS` to a client of its server."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda name: stack.enter_context(serving(loaded(name))))
