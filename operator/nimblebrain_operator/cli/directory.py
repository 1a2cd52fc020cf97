"""`sweep` and `check`: commands on a whole work directory."""

import typer

from nimblebrain_operator.cli.options import Config, RingFile, WorkDir
from nimblebrain_operator.cli.output import Format, OutputFormat, progress, say, say_json
from nimblebrain_operator.errors import UserError


def sweep(work_dir: WorkDir, ring_file: RingFile = None, config: Config = None) -> None:
    """Seal every file, archives included, under the ring's first key. Stop the runtime first."""
    from nimblebrain_operator.apply.offline import choose_sealer, load_ring, ring_needed, sweep_scope
    from nimblebrain_operator.workdir.volume import Volume

    with Volume(work_dir, config) as volume:
        volume.require_used()
        if (ring := load_ring(volume, ring_file)) is None:
            raise ring_needed(volume)
        volume.lock()
        volume.store.sealer = choose_sealer(volume, ring, running=False)
        results = [sweep_scope(volume, scope) for scope in progress(volume.store.scopes(), "Sweeping")]
    left = [line for _, lines in results for line in lines]
    for line in left:
        say(f"Left as it was: {line}", err=True)
    say(f"Re-sealed {sum(count for count, _ in results)} files under key {ring.ids[0]}, and left {len(left)}.")
    if left:
        raise UserError("some files were not re-sealed, so keep every old key in the ring")


def check(
    work_dir: WorkDir, ring_file: RingFile = None, config: Config = None, output: OutputFormat = Format.TEXT
) -> None:
    """Say whether the directory will boot and every reference resolves. Exits 1 if not."""
    from nimblebrain_operator.apply.offline import load_ring
    from nimblebrain_operator.workdir.check import Remark, check_config, check_scope, refuses_plaintext
    from nimblebrain_operator.workdir.volume import Volume

    with Volume(work_dir, config) as volume:
        volume.require_used()
        ring = load_ring(volume, ring_file)
        remarks, sealed = list(check_config(volume)), refuses_plaintext(volume)
        if ring is None:
            remarks.append(Remark("notice", "no ring was given, so sealed files were not opened"))
        for scope in progress(sorted(volume.store.scopes()), "Checking"):
            remarks += check_scope(volume, scope, sealed=sealed)
    errors = sum(remark.level == "error" for remark in remarks)
    if output is Format.JSON:
        say_json([{"level": remark.level, "message": remark.message} for remark in remarks])
    else:
        for remark in remarks:
            say(f"{remark.level}: {remark.message}")
        say(f"Errors: {errors}. Notices: {len(remarks) - errors}.")
    raise typer.Exit(1 if errors else 0)
