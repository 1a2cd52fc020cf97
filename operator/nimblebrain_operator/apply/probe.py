"""The probe: a harmless instance key, which the runtime's boot sweep re-seals like any other."""

import contextlib
from collections.abc import Mapping

from nimblebrain_operator.api.kinds import STORE_REF
from nimblebrain_operator.store.credentials import CredentialStore, Stored
from nimblebrain_operator.store.names import INSTANCE, PROBE_KEY, SECRETS_PATH
from nimblebrain_operator.store.ring import RingKey
from nimblebrain_operator.store.seal import Sealer
from nimblebrain_operator.store.secret import Secret

_VALUE = Secret(b"Not a secret. The key that seals this file is the key the runtime seals with.")


def read_probe(store: CredentialStore) -> Stored | None:
    """Also repairs its mode, since no resource does."""
    probe = store.probe()
    if probe and not probe.private:
        with contextlib.suppress(OSError), store.root.child(*SECRETS_PATH) as directory:
            directory.restrict(PROBE_KEY)
    return probe


def write_probe(store: CredentialStore, keys: Mapping[str, RingKey], kid: str | None) -> None:
    """In plaintext if `kid` is None, for the next boot to seal."""
    with store.open(INSTANCE) as files:
        files.put(PROBE_KEY, _VALUE, STORE_REF, sealer=Sealer(keys, kid, plaintext=kid is None))
