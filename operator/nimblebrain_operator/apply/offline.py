"""Opening a work directory with no operator behind it: finding the ring, and the key that is safe to write with."""

import os
from dataclasses import replace
from pathlib import Path

from nimblebrain_operator.errors import UserError, describe
from nimblebrain_operator.store.census import add_up, commonest_key, sweep, take_census
from nimblebrain_operator.store.names import RING_VARIABLE, Scope
from nimblebrain_operator.store.ring import Ring, RingError, parse_ring, read_ring_file
from nimblebrain_operator.store.seal import Sealer
from nimblebrain_operator.store.secret import Secret
from nimblebrain_operator.workdir.runtime_config import MAIN_CONFIG, SEALING_OFF
from nimblebrain_operator.workdir.sealing import why_sealed
from nimblebrain_operator.workdir.volume import Volume

# The resource behind a change, in audit lines, when there is none.
COMMAND_LINE = "command line"


def load_ring(volume: Volume, ring_file: Path | None) -> Ring | None:
    """Let the volume open files with the ring, if one is to be found. It cannot write yet."""
    variables = filter(None, (volume.config.ring_variable, RING_VARIABLE))
    variable = next((name for name in variables if os.environ.get(name, "").strip()), None)
    try:
        if ring_file:
            ring = read_ring_file(ring_file)
        elif variable:
            ring = parse_ring(Secret(os.fsencode(os.environ[variable])))
        else:
            return None
    except RingError as error:
        raise UserError(f"in {ring_file or variable}, {error}") from None
    volume.store.sealer = replace(Sealer.of(ring), sealing_id=None)
    return ring


def ring_needed(volume: Volume) -> UserError:
    return UserError(f"the ring is needed; give --ring-file, or set {volume.config.ring_variable or RING_VARIABLE}")


def choose_sealer(volume: Volume, ring: Ring | None, *, running: bool, read_at_boot: bool = False) -> Sealer:
    """`running` says that a runtime may be up, holding a ring other than this one."""
    if ring is None:
        if why := why_sealed(volume):
            raise UserError(f"{why}, so {ring_needed(volume)}")
        # Unlike with --plaintext, nobody has said that sealing is off.
        if MAIN_CONFIG in volume.config.unread:
            raise UserError(f"{MAIN_CONFIG} cannot be read, so sealing may be on; repair it, or give the ring")
        return Sealer(plaintext=True)
    kid, has_plaintext = _key_in_use(volume, ring)
    if not kid and volume.config.sealing_off:
        raise UserError(SEALING_OFF)
    if kid and kid not in ring.ids:
        raise UserError(f"the store is sealed under key {kid}, which is not in this ring; give the runtime's ring")
    if not kid and has_plaintext and running and not read_at_boot:
        raise UserError("no runtime has booted with sealing on yet; restart it first, or stop it and give --no-runtime")
    return replace(Sealer.of(ring), sealing_id=kid if kid and running else ring.ids[0])


def _key_in_use(volume: Volume, ring: Ring) -> tuple[str | None, bool]:
    """The key that the runtime last sealed with, and whether there are plaintext files that speak against one."""
    probe = volume.store.probe()
    if probe and not probe.broken and (probe.kid or probe.value):
        return probe.kid, probe.kid is None
    census = add_up(take_census(volume.store, scope) for scope in volume.store.scopes() if not scope.archived)
    return commonest_key(census, ring.ids), bool(census.plaintext)


def sweep_scope(volume: Volume, scope: Scope) -> tuple[int, list[str]]:
    """How many files were re-sealed, and what is still not under the sealing key."""
    store = volume.store
    try:
        resealed = sweep(store, scope, COMMAND_LINE, plaintext_too=True)
        with store.open(scope) as files:
            left = {
                key: file for key, file in files.all().items() if file.failure or file.kid != store.sealer.sealing_id
            }
            for key, file in left.items():
                if file.failure:
                    files.report_failure(key, file, COMMAND_LINE)
    except OSError as error:
        return 0, [describe(error)]
    return resealed, [
        f"{scope.path(key)} {file.complaint if file.failure else 'keeps changing; stop the runtime'}"
        for key, file in left.items()
    ]
