"""What every plan needs to know besides the resources and the files."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from nimblebrain_operator.api.catalog import NO_CATALOG, Catalog
from nimblebrain_operator.store.seal import Sealer
from nimblebrain_operator.store.secret import Secret
from nimblebrain_operator.workdir.ownership import Debt

# Labelled Secrets by name, then their entries.
Sources = Mapping[str, Mapping[str, Secret]]


@dataclass(frozen=True, slots=True)
class Context:
    sealer: Sealer = field(default_factory=Sealer)
    # When the last runtime that became Ready started. Infinite with no runtime, since nothing is then owed.
    booted: float = 0.0
    # A runtime may be in its boot sweep, which can bring back a file that was just deleted.
    sweeping: bool = False
    catalog: Catalog = NO_CATALOG
    route_author: str | None = None
    ring_secret: str | None = None
    # For `plan`: a Secret that is not among the manifests is taken to exist in the cluster.
    assume_sources: bool = False
    # For `apply` beside a runtime that may have restarted at any time since the last one.
    boot_unknown: bool = False

    @property
    def no_runtime(self) -> bool:
        return self.booted == math.inf

    def cleans_up_for(self, debt: Debt) -> bool:
        """Without the time of the boot, what the old runtime wrote back looks like what a person has done since."""
        return debt.since is None or not self.boot_unknown
