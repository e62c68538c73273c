"""Opening a saved model of either kind."""

import os
from pathlib import Path

from unbraid.model.confounded import ConfoundedModel
from unbraid.model.encoding import decode
from unbraid.model.latent import LatentModel
from unbraid.model.storage import damaged, read_document

_KINDS = {model.kind: model for model in (LatentModel, ConfoundedModel)}


def load(path: str | os.PathLike[str]) -> LatentModel | ConfoundedModel:
    """Open a file that `model.save` wrote. Nothing in the file is ever run."""
    file = Path(path)
    document = read_document(file)
    try:
        return decode(_KINDS[document["kind"]], document["model"])
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged(file, f"its fields are not those of a model ({error!r})") from None
