"""`export`: manifests for what is on a work directory."""

import sys
from typing import Annotated

import typer

from nimblebrain_operator.cli.options import CatalogDir, UnusedRingFile, WorkDir, option
from nimblebrain_operator.cli.output import progress, say
from nimblebrain_operator.errors import UserError, describe
from nimblebrain_operator.store.names import is_workspace_id, may_hold_secrets


def export(
    work_dir: WorkDir,
    catalog_dir: CatalogDir = None,
    retain: Annotated[bool, option("Set deletionPolicy: Retain on every resource.", "--retain")] = False,
    unmanaged: Annotated[bool, option("Leave out what a resource already manages.", "--unmanaged")] = False,
    _ring_file: UnusedRingFile = None,
) -> None:
    """Print manifests that adopt every workspace and connector as it is. No value is exported."""
    import yaml

    from nimblebrain_operator.api.catalog import load_catalog
    from nimblebrain_operator.api.scalars import KubectlDumper
    from nimblebrain_operator.plan.export import Exporter
    from nimblebrain_operator.workdir.volume import Volume

    exporter, faults = Exporter(load_catalog(catalog_dir), retain, unmanaged), []
    found = []
    if catalog_dir and exporter.catalog.faults:
        raise UserError(f"the catalog cannot be read: {exporter.catalog.faults[0]}")
    with Volume(work_dir) as volume:
        volume.require_used()
        older = (name for name in volume.root.folders("workspaces") if may_hold_secrets(name))
        exporter.left_out += [
            f"workspace {name}: its id is in an older form" for name in sorted(older) if not is_workspace_id(name)
        ]
        for workspace_id in progress(volume.workspace_ids(), "Reading"):
            try:
                if pair := volume.read_workspace(workspace_id):
                    found.append(pair)
            except (OSError, UserError) as error:
                faults.append(describe(error))
    exporter.reserve(ownership for _, ownership in found if ownership)
    # Oldest first, so that a later workspace of the same name does not take an earlier one's.
    found.sort(key=lambda pair: pair[0]["createdAt"])
    manifests = [manifest for pair in progress(found, "Exporting") for manifest in exporter.export(*pair)]
    yaml.dump_all(manifests, sys.stdout, KubectlDumper, sort_keys=False, allow_unicode=True, explicit_start=True)
    for line in exporter.left_out + faults:
        say(f"Left unmanaged: {line}", err=True)
    if exporter.managed and not unmanaged:
        fix = "to add only what is new to a cluster, export with --unmanaged"
        say(f"{exporter.managed} of these resources exist already, and may have other specs; {fix}.", err=True)
    raise typer.Exit(1 if faults else 0)
