"""What in the runtime's config would stop its next boot, or leave it unable to open its values."""

from collections.abc import Container

from nimblebrain_operator.errors import describe
from nimblebrain_operator.store.census import Census
from nimblebrain_operator.store.credentials import Stored
from nimblebrain_operator.store.names import INSTANCE, is_key
from nimblebrain_operator.workdir.runtime_config import MAIN_CONFIG
from nimblebrain_operator.workdir.sealing import holds_sealed_files
from nimblebrain_operator.workdir.volume import Volume


def config_problems(volume: Volume, census: Census | None = None, supplied: Container[str] = ()) -> list[str]:
    """`supplied` has the instance keys that will be written before that boot."""
    problems = list(volume.config.faults)
    if volume.config.sealing_off and holds_sealed_files(volume, census):
        fix = "set secrets.config.seal.keyEnv there, or delete the file if the runtime reads another"
        problems.append(f"{MAIN_CONFIG} on the volume has sealing off, so no sealed value would open; {fix}")
    try:
        with volume.store.open(INSTANCE) as files:
            named = [(where, key, files.get(key) if is_key(key) else None) for where, key in volume.config.references()]
    except OSError as error:
        return [*problems, describe(error)]
    return problems + [
        f"{where} names instance key {key}, which is {fault} and would stop the runtime from booting; "
        "add it to the CredentialStore's spec.secrets"
        for where, key, stored in named
        if key not in supplied and (fault := _fault(stored))
    ]


def _fault(stored: Stored | None) -> str | None:
    if stored is None:
        return "not stored"
    if stored.failure == "unknown_kid":
        return f"sealed under a key outside the ring ({stored.kid})"
    # A link may be readable to the runtime, and with no ring at hand a sealed file cannot be judged.
    return "unreadable" if stored.broken else None
