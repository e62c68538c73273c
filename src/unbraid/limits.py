"""Size limits. Each is checked before the work that it bounds; docs/limits.md lists them."""

from unbraid.base.errors import InputError

MAX_FEATURES = 10_000  # one pooled covariance of this size takes 0.8 GB
MAX_CONTEXTS = 20_000
MAX_EFFECTS = 200_000_000  # contexts x features: five tables of 1.6 GB
MAX_GUIDES = 15_000  # of a screen with several a row: their Gram matrix takes 1.8 GB
MAX_BATCHES = 2_000
MAX_LATENTS = 300  # the fit holds several latents^3 arrays: 0.2 GB each at this size
MAX_WORKSPACE_ENTRIES = 40_000_000  # contexts x dimensions^2 that are tested at once: 0.3 GB a copy
MAX_HELD_ENTRIES = 120_000_000  # the same for those with an effect, which are held: 1 GB a copy
MAX_MODEL_BYTES = 1_000_000_000
MAX_TENSOR_BYTES = 1_000_000_000  # of fourth cumulants: 41 features, each with a context

# With fewer rows, a context's own variance is too uncertain to test or to fit.
MIN_ROWS = 10

MAX_CONFOUNDED_FEATURES = 5_000  # the fit holds about ten features^2 arrays: 0.2 GB each
# (contexts + features) x features^2. Past this, only the contexts' means are fitted: about 370
# features that each have a context, whose covariances take 0.4 GB a copy.
MAX_COVARIANCE_WORK = 100_000_000
MAX_TOTAL_EFFECTS = 100_000  # rows of that table; past this only the significant ones are listed
MAX_CONFOUNDERS = 60  # their pooled fourth cumulant takes 0.1 GB


def check_features(count: int) -> None:
    if count > MAX_FEATURES:
        raise InputError(
            f"{count:,} features is past the limit of {MAX_FEATURES:,}. "
            "Choose fewer with `features` or `n_variable`."
        )


def check_latents(count: int) -> None:
    if count > MAX_LATENTS:
        raise InputError(
            f"The contexts change at least {count} different directions, and the limit is "
            f"{MAX_LATENTS} latents. Fit fewer contexts at a time: see `exclude`."
        )


def check_held(contexts: int, dimensions: int) -> None:
    if contexts * dimensions**2 > MAX_HELD_ENTRIES:
        raise InputError(
            f"At least {contexts:,} contexts may have an effect, and in {dimensions} dimensions "
            f"the limit is {MAX_HELD_ENTRIES // dimensions**2:,}. Label guides by their gene, or "
            "fit fewer contexts at a time: see `exclude`."
        )


def check_contexts(count: int) -> None:
    if count > MAX_CONTEXTS:
        raise InputError(
            f"There are more contexts than the limit of {MAX_CONTEXTS:,}. Check that `context` "
            "names the column of conditions; if so, label guides by their gene or split the data."
        )


def check_batches(count: int) -> None:
    if count > MAX_BATCHES:
        raise InputError(
            f"{count:,} batches is past the limit of {MAX_BATCHES:,}. "
            "Check that `batch` names the column of batches; if so, merge some."
        )


def check_effects(contexts: int, features: int) -> None:
    if contexts * features > MAX_EFFECTS:
        raise InputError(
            f"{contexts:,} contexts x {features:,} features is past the limit of {MAX_EFFECTS:,} "
            "effects. Choose fewer with `features` or `exclude`."
        )


def check_guides(count: int) -> None:
    if count > MAX_GUIDES:
        raise InputError(
            f"{count:,} guides is past the limit of {MAX_GUIDES:,} that are fitted jointly. "
            "Give `guides` a column for each gene, or leave some out with `exclude`."
        )
