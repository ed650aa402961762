"""Keeping data-dependent Python out of `torch.compile`."""

import sys
from collections.abc import Callable
from functools import wraps

import torch


def eager[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`torch.compiler.disable`, without making everyone wait a second for the compiler's import.

    A compiled function called from inside still runs compiled.
    """
    disabled = torch._disable_dynamo(function)

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if torch.compiler.is_compiling() or "torch._dynamo" in sys.modules:
            return disabled(*args, **kwargs)
        return function(*args, **kwargs)

    return call
