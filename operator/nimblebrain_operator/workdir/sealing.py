"""Whether a store is sealed. The operator, `check` and the commands that write all ask here."""

import contextlib
from collections.abc import Iterable

from nimblebrain_operator.store.census import Census, take_census
from nimblebrain_operator.workdir.runtime_config import MAIN_CONFIG
from nimblebrain_operator.workdir.volume import Volume


def holds_sealed_files(volume: Volume, census: Census | None = None) -> bool:
    """The probe and archives count. With no `census`, files are read until a sealed one turns up."""
    store = volume.store
    with contextlib.suppress(OSError):
        if (probe := store.probe()) and probe.kid:
            return True
    parts: Iterable[Census] = [census] if census else (take_census(store, scope) for scope in store.scopes())
    return any(part.opened or part.locked or part.damaged for part in parts)


def why_sealed(volume: Volume, census: Census | None = None) -> str | None:
    """What rules plaintext out, or None. That someone has a ring at hand says nothing about the store."""
    if holds_sealed_files(volume, census):
        return "the store holds sealed files, and sealing is one-way"
    return f"{MAIN_CONFIG} turns sealing on" if volume.config.ring_variable else None
