"""`validate`, `plan` and `apply`: manifests against a work directory, with no cluster."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nimblebrain_operator.cli.options import CatalogDir, NoRuntime, RingFile, RouteAuthor, WorkDir, option
from nimblebrain_operator.cli.output import progress, say

if TYPE_CHECKING:
    from nimblebrain_operator.api.manifests import Manifests
    from nimblebrain_operator.plan.outcome import Verdict

Files = Annotated[list[Path], option("A file, a folder, or - for standard input. Repeatable.", "--filename", "-f")]
Namespace = Annotated[str | None, option("Pass over objects in other namespaces.", "--namespace", "-n", metavar="NS")]
Prune = Annotated[bool, option("Treat managed resources that are not in the manifests as deleted.", "--prune")]
Restarted = Annotated[bool, option("The runtime has restarted since the last apply.", "--restarted")]


def validate(
    files: Files,
    namespace: Namespace = None,
    work_dir: Annotated[Path | None, option("Also check against this work directory.", metavar="DIR")] = None,
    ring_file: RingFile = None,
    catalog_dir: CatalogDir = None,
    route_author: RouteAuthor = None,
) -> None:
    """Check manifests as the API server and the operator would."""
    from nimblebrain_operator.api.status import Reason
    from nimblebrain_operator.apply.batch import Batch, verdicts_on_a_blank_volume
    from nimblebrain_operator.workdir.volume import Volume

    manifests = _load(files, namespace)
    if work_dir:
        with Volume(work_dir) as volume:
            batch = Batch(volume, manifests, ring_file, catalog_dir, route_author, dry_run=True)
            verdicts = {ref: verdict for name in batch.units() for ref, verdict in batch.run(name).verdicts.items()}
    else:
        verdicts = verdicts_on_a_blank_volume(manifests, catalog_dir, route_author)
    # A Secret or catalog that is at hand and lacks the entry is a mistake, not something to wait for.
    mistakes = {Reason.SECRET_NOT_FOUND, *([Reason.CATALOG_ENTRY_NOT_FOUND] if catalog_dir else [])}
    if _report(manifests, {ref: v for ref, v in verdicts.items() if v.reason.stalled or v.reason in mistakes}):
        raise typer.Exit(1)
    say(f"{sum(map(len, manifests.resources.values()))} resources are valid.")


def _command(*, dry_run: bool) -> Callable[..., None]:
    def command(
        files: Files,
        work_dir: WorkDir,
        namespace: Namespace = None,
        ring_file: RingFile = None,
        catalog_dir: CatalogDir = None,
        route_author: RouteAuthor = None,
        prune: Prune = False,
        no_runtime: NoRuntime = False,
        restarted: Restarted = False,
    ) -> None:
        import math
        import time

        from nimblebrain_operator.apply.batch import Batch
        from nimblebrain_operator.workdir.volume import Volume

        manifests = _load(files, namespace)
        booted = math.inf if no_runtime else time.time() if restarted else None
        with Volume(work_dir) as volume:
            if not dry_run:
                volume.lock()
            batch = Batch(volume, manifests, ring_file, catalog_dir, route_author, dry_run, prune, booted)
            results = [batch.run(name) for name in progress(batch.units(), "Planning" if dry_run else "Applying")]

        for line in (line for result in results for line in result.changes.lines):
            say(line)
        if not any(result.changes.lines for result in results):
            say("No changes.")
        for orphan in (orphan for result in results for orphan in result.orphans):
            say(f"Not in these manifests, and kept: {orphan}")
        if volume.store.sealer.plaintext and any(result.changes.stores_values for result in results):
            say("Values are stored in plaintext, since no ring was given and nothing on the volume asks for one.")
        deleted = [key for result in results for key in result.changes.deleted]
        say(f"Keys {'to delete' if dry_run else 'deleted'}: {', '.join(deleted) or 'none'}")
        owed = [subject for result in results for subject in result.changes.restarts]
        earlier = [subject for result in results for subject in result.changes.still_owed]
        say(f"Runtime restart: {'needed for ' + ', '.join(owed) if owed else 'not needed'}")
        if earlier:
            say(f"A restart is still owed from before, unless it has happened since: {', '.join(earlier)}")
        if not dry_run and any(result.unfinished for result in results):
            say("Right after the runtime has restarted, apply again with --restarted to finish.")
        verdicts = {ref: verdict for result in results for ref, verdict in result.verdicts.items()}
        if _report(manifests, verdicts):
            raise typer.Exit(1)

    return command


plan, apply = _command(dry_run=True), _command(dry_run=False)


def _load(paths: list[Path], namespace: str | None) -> "Manifests":
    from nimblebrain_operator.api.manifests import Manifests, manifest_files

    manifests = Manifests(namespace)
    for path, named in progress(manifest_files(paths), "Reading"):
        manifests.read(path, named=named)
    manifests.finish()
    for error in manifests.errors:
        say(error, err=True)
    if manifests.errors:
        raise typer.Exit(1)
    return manifests


def _report(manifests: "Manifests", verdicts: "dict[str, Verdict]") -> bool:
    """Print what keeps resources from being Ready, and say whether anything does."""
    from nimblebrain_operator.api.status import Reason

    fine = (Reason.RECONCILED, Reason.SUSPENDED, Reason.AWAITING_RESTART)
    problems = {ref: verdict for ref, verdict in verdicts.items() if verdict.reason not in fine}
    for ref, verdict in problems.items():
        say(": ".join(filter(None, (manifests.places.get(ref), ref, verdict.reason, verdict.message))), err=True)
    return bool(problems)
