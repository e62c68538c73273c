"""What the fits and `check` share: checks of their arguments, and when to use threads."""

from numbers import Integral

from threadpoolctl import threadpool_limits

from unbraid.base.errors import InputError


def one_thread() -> threadpool_limits:
    """For the solvers. Their many small calls alternate between NumPy's BLAS and SciPy's, whose
    idle threads then fight for the cores: at 200 features two threads are three times slower."""
    return threadpool_limits(1)


def check_share(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise InputError(f"`{name}` must lie between 0 and 1, not {value}.")


def whole_seed(seed: object) -> int:
    if not isinstance(seed, Integral):
        raise InputError(f"`seed` must be a whole number, not {seed!r}.")
    return int(seed)
