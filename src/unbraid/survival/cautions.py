"""What could make a survival analysis mean less than it seems to."""

import pandas as pd

from unbraid.base.errors import listing
from unbraid.model.base import Model

WEAK_SHARE = 0.5  # below it, a score is more something else than it is the hidden variable
# The typical gene's skewness: logged expression is near 0, FPKM and counts are 2 or more.
UNLOGGED_SKEW = 2.0


def cautions(
    model: Model, latents: pd.DataFrame, genes: pd.DataFrame, event: str | None
) -> tuple[str, ...]:
    """`event` names the column of events, unless the user said how it is coded."""
    found = []
    if event is not None and "censor" in event.casefold():
        found.append(
            f"1 in {event!r} was read as an event. If it means censored, every result here is "
            "wrong: set `event_value` to 0."
        )
    weak = latents[latents["share"] < WEAK_SHARE]
    if len(weak):
        low, high = f"{weak['share'].min():.0%}", f"{weak['share'].max():.0%}"
        found.append(
            f"The shared genes carry only {low if low == high else f'{low} to {high}'} of the "
            f"variance of {listing(weak.index)}. A result for such a score, found or not, says "
            "more about those genes than about the hidden variable."
        )
    if untested := list(latents.index[latents["p_value"].isna()]):
        found.append(
            f"{listing(untested)} could not be tested: the shared genes say nothing of it, or "
            "its Cox model has no finite fit."
        )
    settled = model.findings().hidden["identified"]
    if unsettled := [k for k in latents.index[latents["associated"]] if not settled[k]]:
        found.append(
            f"The experiment does not identify {listing(unsettled)}, so the association may "
            f"belong to {model.hidden_noun}s that are mixed into it."
        )
    if genes.skew().median() > UNLOGGED_SKEW:
        found.append(
            "Most genes are strongly skewed, so a few patients weigh heavily. "
            "If the table holds FPKM, TPM or counts, set `log`."
        )
    return tuple(found)
