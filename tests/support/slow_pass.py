"""The operator, with a pass that ends only once a missing Secret is back. Its name goes before `run`."""

import sys

from e2e.waiting import wait_for
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.apply.workspaces import Workspaces
from nimblebrain_operator.cli.app import main


def converge(self, desired, *args, _real=Workspaces.converge, **kwargs):
    outcome = _real(self, desired, *args, **kwargs)
    if any(verdict.reason is Reason.SECRET_NOT_FOUND for verdict in outcome.verdicts.values()):
        print("holding the pass", flush=True)
        wait_for(lambda: name in desired.sources, "the Secret to come back")
    return outcome


if __name__ == "__main__":
    name = sys.argv.pop(1)
    Workspaces.converge = converge
    main()
