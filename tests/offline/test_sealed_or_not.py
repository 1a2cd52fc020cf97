"""`check` and the commands that write agree with the operator on whether a store is sealed."""

from e2e.process_node import write_runtime_config
from e2e.standin import codec
from e2e.standin.store import FileStore
from tests.support.directories import reference, ui_document, write_workspace

PROBE = "nimblebrain-operator.probe"
TEAM = ui_document(0)["id"]


def test_check_fails_a_config_with_sealing_off_over_sealed_files(shell):
    write_runtime_config(shell.work_dir, sealed=False)
    shell.files.put("instance", "k", "marker")
    assert "has sealing off" in shell.run("check", code=1)
    shell.ring = None
    assert "has sealing off" in shell.run("check", code=1)


def test_check_needs_no_ring_or_config_to_find_plaintext_in_a_sealed_store(shell):
    (shell.work_dir / "nimblebrain.json").unlink()
    shell.files.put("instance", PROBE, "probe")
    shell.ring = None
    shell.files.put("instance", "planted", "marker")
    assert "planted is plaintext in a sealed store" in shell.run("check", code=1)


def test_a_ring_in_the_environment_does_not_make_a_plaintext_store_wrong(shell):
    write_runtime_config(shell.work_dir, sealed=False)
    FileStore(shell.work_dir).put("instance", "k", "marker")
    assert "Errors: 0" in shell.run("check")


def test_check_says_that_an_instance_key_outside_the_ring_stops_the_boot(shell):
    write_runtime_config(shell.work_dir, providers={"a": {"apiKey": reference("k")}})
    shell.files.put("instance", "k", "marker")
    shell.ring = codec.generate_key()
    assert "would stop the runtime from booting" in shell.run("check", code=1)
    shell.ring = None
    assert "Errors: 0" in shell.run("check")


def test_a_probe_that_was_never_sealed_leaves_a_store_plaintext(shell):
    write_runtime_config(shell.work_dir, sealed=False)
    shell.ring = None
    shell.files.put("instance", PROBE, "probe")
    assert "in plaintext" in shell.run("secrets", "set", "k", input="v")
    assert shell.files.get("instance", "k") == "v"


def test_a_sealed_archive_rules_plaintext_out(shell):
    (shell.work_dir / "nimblebrain.json").unlink()
    write_workspace(shell.work_dir, ui_document(0))
    shell.files.put(f"workspace:{TEAM}", "k", "marker")
    (shell.work_dir / "workspaces").rename(shell.work_dir / "archived")
    shell.ring = None
    assert "the ring is needed" in shell.run("secrets", "set", "k", input="marker", code=1)
    assert shell.files.keys("instance") == []
