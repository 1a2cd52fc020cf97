"""Reading the ring. It is polled, since one watch cannot select both the labelled Secrets and an unlabelled one."""

import base64

from nimblebrain_operator.controller.cluster import Body, Cluster
from nimblebrain_operator.controller.options import Options
from nimblebrain_operator.errors import UserError
from nimblebrain_operator.store.ring import Ring, RingError, parse_ring, read_ring_file
from nimblebrain_operator.store.secret import Secret


def ring_in_secret(secret: Body | None, name: str, key: str) -> Ring:
    if secret is None:
        fix = (
            f"restore it from your backup or, for a new store, run: kubectl nimblebrain ring init --ring-secret {name}"
        )
        raise UserError(f"the ring Secret {name} does not exist; {fix}")
    if key not in secret.get("data", {}):
        raise UserError(f"Secret {name} has no key {key}; put the ring there, or correct --ring-secret-key")
    try:
        return parse_ring(Secret(base64.b64decode(secret["data"][key])))
    except RingError as error:
        raise UserError(f"in Secret {name}, {error}") from None


async def read_ring(cluster: Cluster, options: Options) -> Ring | str:
    """The ring, or why there is none. A failed API call is raised: it says nothing about the ring."""
    secret = await cluster.get("secrets", options.ring_secret) if options.ring_secret else None
    try:
        if options.ring_secret:
            return ring_in_secret(secret, options.ring_secret, options.ring_secret_key)
        return read_ring_file(options.ring_file) if options.ring_file else "the store is plaintext"
    except RingError as error:
        return f"in {options.ring_file}, {error}"
    except UserError as error:
        return str(error)
