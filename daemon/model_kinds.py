"""The kinds of model that a library can hold, and the check that an imported one is usable."""

from models.errors import ModelError
from models.library import Version
from models.life.references import ReferenceModel
from models.softsensor import stored


def check_model(version: Version) -> None:
    """Raises ModelError unless the pipeline of that kind could load it."""
    match version.manifest.kind:
        case stored.KIND:
            stored.model_from(version)
        case "battery":
            ReferenceModel.from_stored(dict(version.arrays), version.manifest.meta)
        case kind:
            raise ModelError(f"it is a model of an unknown kind, {kind[:40]!r}")
