"""`secrets`, `sweep` and `check`."""

import base64
import json
import os
import pty
import re
import subprocess
import sys
import termios

import pytest

from e2e.manifests import bearer, secret, workspace
from e2e.process_node import write_runtime_config
from e2e.site import COMMAND, ROOT
from e2e.standin import codec
from e2e.standin.store import FileStore
from tests.support.directories import make_ui_workspaces, reference, ui_document, write_workspace
from tests.support.observing import audit_lines, contents

TEAM = ui_document(0)["id"]
IN_TEAM = ("--scope", "workspace", "--workspace", TEAM)


def key_of(path):
    return codec.sealed_kid(path.read_text())


def test_set_list_and_delete_in_each_scope(shell):
    write_workspace(shell.work_dir, ui_document(0))
    scopes = {"instance": (), f"workspace:{TEAM}": IN_TEAM, "user:usr_a": ("--scope", "user", "--user", "usr_a")}
    for label, options in scopes.items():
        shell.run("secrets", "set", "k", *options, input="marker\r\n")
        assert shell.files.get(label, "k") == "marker"
        assert shell.run("secrets", "list", *options).split("\t")[0] == "k"
        for _ in range(2):
            shell.run("secrets", "delete", "k", *options)
        assert shell.files.keys(label) == []


def test_a_wrong_directory_is_not_taken_for_one_with_no_keys(shell, tmp_path):
    for command in (["list"], ["delete", "leaked.key"]):
        assert "point --work-dir" in shell.run("secrets", *command, "--work-dir", tmp_path, code=1)
    assert "has no keys" in shell.run("secrets", "list", "--scope", "user", "--user", "misspelt")


def test_set_refuses_mistakes_without_echoing_the_value(shell):
    write_workspace(shell.work_dir, ui_document(0))
    before = contents(shell.work_dir)
    for arguments, value, code, says in (
        (["k", "marker"], "", 2, "never taken from the command line"),
        (["k=marker"], "v", 2, "write a key like"),
        (["mcp-oauth.a.tokens"], "v", 2, "belongs to the runtime"),
        (["k", "--workspace", TEAM], "v", 2, "with --scope workspace"),
        (["k", "--scope", "user", "--user", "../x"], "v", 2, "the user's id"),
        (["k", "--scope", "workspace", "--workspace", "ws_none"], "v", 1, "there is no workspace"),
        (["k"], "\n", 1, "is empty"),
        (["k"], b"marker\xff", 1, "not UTF-8"),
        (["k"], "x" * (2 << 20), 1, "larger than 1 MiB"),
        (["acme.api_key", *IN_TEAM], "marker\nmarker", 1, "line break"),
    ):
        assert says in shell.run("secrets", "set", *arguments, input=value, code=code)
    shell.ring = None
    assert "the ring is needed" in shell.run("secrets", "set", "k", input="marker", code=1)
    assert contents(shell.work_dir) == before


def test_set_in_mid_rotation_seals_under_the_key_that_the_runtime_holds(shell):
    home, old = write_workspace(shell.work_dir, ui_document(0)), shell.ring
    shell.files.put("instance", "other", "v")
    new = codec.generate_key()
    shell.ring = f"{new},{old}"
    shell.run("secrets", "set", "k", *IN_TEAM, input="v")
    assert key_of(home / "credentials/secrets/k") == codec.kid(codec.parse_ring(old)[0])

    # Once there is a probe, it outweighs any number of files.
    shell.files.put("instance", "nimblebrain-operator.probe", "probe")
    shell.run("secrets", "set", "k", *IN_TEAM, input="v")
    assert key_of(home / "credentials/secrets/k") == codec.kid(codec.parse_ring(new)[0])
    shell.ring = old
    assert "not in this ring" in shell.run("secrets", "set", "k", *IN_TEAM, input="v", code=1)


def test_nothing_is_sealed_that_the_runtime_could_not_open(shell):
    write_workspace(shell.work_dir, ui_document(0))
    FileStore(shell.work_dir).put("instance", "plain", "v")
    assert "restart it first" in shell.run("secrets", "set", "k", *IN_TEAM, input="v", code=1)
    write_runtime_config(shell.work_dir, sealed=False)
    for command in (["secrets", "set", "k"], ["sweep"]):
        assert "does not turn sealing on" in shell.run(*command, input="v", code=1)


def test_the_ring_is_found_in_a_file_or_the_variable_that_the_config_names(shell, tmp_path):
    (tmp_path / "ring").write_bytes(f"\ufeff{shell.ring}\r\n".encode())
    write_runtime_config(shell.work_dir, secrets={"config": {"seal": {"keyEnv": "MY_RING"}}})
    for options, environment in ((["--ring-file", tmp_path / "ring"], {}), ([], {"MY_RING": shell.ring})):
        environment["NB_CREDENTIAL_KEY"] = codec.generate_key()
        command = [*COMMAND, "secrets", "set", "k", "--work-dir", shell.work_dir, *options]
        subprocess.run(command, input=b"v", env=environment, check=True)
        assert shell.files.get("instance", "k") == "v"


def test_set_refuses_the_ring_on_standard_input_and_the_documented_way_works(shell):
    said = shell.run("secrets", "set", "k", "--ring-file", "/dev/stdin", input=shell.ring, code=2)
    assert "standard input carries the value" in said

    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/install.md").read_text(), re.DOTALL)
    (documented,) = [block for block in blocks if "secrets set" in block]
    # `get` prints the Secret's entry, and `exec` runs what follows the two dashes.
    kubectl = 'kubectl() { if [ "$3" = get ]; then printf %s "$ENTRY"; else shift 6; "$@"; fi; }\n'
    environment = {
        "PATH": f"{os.path.dirname(COMMAND[0])}:{os.defpath}",
        "NB_OPERATOR_WORK_DIR": shell.work_dir,
        "ENTRY": base64.b64encode(f"{shell.ring}\n".encode()),
    }
    (shell.work_dir.parent / "value.txt").write_text("two\nlines\n")
    subprocess.run(["sh", "-c", kubectl + documented], cwd=shell.work_dir.parent, env=environment, check=True)
    assert shell.files.get("instance", "llm.key") == "two\nlines"


def test_a_ring_given_in_place_of_its_file_or_entry_is_not_echoed(shell):
    ring = "marker" + "A" * 37 + "="
    assert "ring file cannot be read" in shell.run("check", "--ring-file", ring, code=1)
    for command in (["ring", "rotate"], ["run", "--namespace", "a"]):
        assert "name of the Secret's entry" in shell.run(*command, "--ring-secret-key", ring, code=2)


def test_an_instance_key_that_a_boot_needs_is_deleted_only_by_force(shell):
    write_runtime_config(shell.work_dir, providers={"a": {"apiKey": reference("k")}})
    shell.files.put("instance", "k", "v")
    assert "will not boot" in shell.run("secrets", "delete", "k", code=1)
    (shell.work_dir / "nimblebrain.json").write_text("{,}")
    assert "nimblebrain.json cannot be read" in shell.run("secrets", "delete", "k", code=1)
    shell.run("secrets", "delete", "k", "--force")
    assert shell.files.keys("instance") == []


@pytest.mark.skipif(os.geteuid() != 0, reason="only root writes files for another user")
def test_what_root_writes_belongs_to_the_runtimes_user(shell):
    os.chown(shell.work_dir, 1000, 1000)
    shell.apply(secret("acme", token="v"), workspace("team"), bearer("acme", "team"))
    written = set(shell.work_dir.rglob("*")) - {shell.work_dir / "nimblebrain.json", shell.work_dir / "instance.json"}
    assert {path.stat().st_uid for path in written} == {1000}


def test_sweep_reseals_everything_keeps_mtimes_and_fails_on_what_it_cannot_open(shell):
    make_ui_workspaces(shell.work_dir, shell.files, 2)
    (shell.work_dir / "archived").mkdir()
    (shell.work_dir / "workspaces" / TEAM).rename(shell.work_dir / "archived" / f"{TEAM}-1")
    FileStore(shell.work_dir).put("user:u", "plain", "marker\n")
    FileStore(shell.work_dir, codec.parse_ring(codec.generate_key())).put("instance", "stray", "marker")
    paths = list(shell.work_dir.glob("**/credentials/secrets/*"))
    times, stray = (
        [path.stat().st_mtime_ns for path in paths],
        (shell.work_dir / "credentials/secrets/stray").read_text(),
    )

    shell.ring = f"{codec.generate_key()},{shell.ring}"
    output = shell.run("sweep", code=1)
    assert ("Re-sealed 9 files" in output, "credentials/secrets/stray is sealed under key" in output) == (True, True)
    assert [path.stat().st_mtime_ns for path in paths] == times
    assert (shell.work_dir / "credentials/secrets/stray").read_text() == stray
    assert [line["key"] for line in audit_lines(shell.work_dir) if "failure" in line["event"]] == ["stray"]
    first = codec.parse_ring(shell.ring)[:1]
    archived = (shell.work_dir / "archived" / f"{TEAM}-1/credentials/secrets/acme.api_key").read_text()
    assert codec.open_sealed(first, f"workspace:{TEAM}", "acme.api_key", archived) == "marker-acme.api_key"
    assert FileStore(shell.work_dir, first).get("user:u", "plain") == "marker"


def test_check_finds_each_kind_of_fault_and_writes_nothing(shell):
    make_ui_workspaces(shell.work_dir, shell.files, 2)
    assert "Errors: 0" in shell.run("check")
    scope, other = f"workspace:{TEAM}", shell.work_dir / "workspaces" / ui_document(1)["id"]
    shell.files.delete(scope, "acme.account_id")
    shell.files.put(scope, "unused", "marker")
    shell.files.path(scope, "acme.api_key").chmod(0o644)
    FileStore(shell.work_dir).put(scope, "asana.client_secret", "marker")
    (other / "workspace.json").write_text("{")
    secrets = {"config": {"seal": {"keyEnv": "NB_CREDENTIAL_KEY", "keys": ["marker-key-material"]}}}
    write_runtime_config(shell.work_dir, secrets=secrets, providers={"a": {"apiKey": reference("llm.key")}})

    before = contents(shell.work_dir, without=())
    remarks = json.loads(shell.run("check", "-o", "json", code=1))
    expected = [
        ("error", "key material at secrets.config.seal.keys"),
        ("error", "(providers.a.apiKey) names instance key llm.key, which is not stored"),
        ("error", "acme.api_key should have mode 0600"),
        ("error", "asana.client_secret is plaintext"),
        ("error", "names key 'acme.account_id', which is not stored"),
        ("notice", "unused is named by nothing"),
        ("error", f"{other.name}/workspace.json is not valid JSON"),
    ]
    assert [
        (remark["level"], says in remark["message"]) for remark, (_, says) in zip(remarks, expected, strict=True)
    ] == [(level, True) for level, _ in expected]
    assert contents(shell.work_dir, without=()) == before


def test_a_terminal_gets_a_hidden_prompt_and_a_progress_bar(shell):
    def on_a_terminal(*arguments, answer=b""):
        pid, fd = pty.fork()
        if pid == 0:
            environment = {"NB_WORK_DIR": str(shell.work_dir), "NB_CREDENTIAL_KEY": shell.ring, "TERM": "xterm"}
            os.execve(COMMAND[0], [*COMMAND, *arguments], environment)
        screen = b""
        with open(fd, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while True:
                screen += terminal.read(4096)
                if answer and b"Value for k" in screen and not termios.tcgetattr(fd)[3] & termios.ECHO:
                    answer = answer[os.write(fd, answer) :]
        assert os.waitpid(pid, 0)[1] == 0
        return screen

    assert b"marker" not in on_a_terminal("secrets", "set", "k", answer=b"marker\n")
    assert shell.files.get("instance", "k") == "marker"
    assert b"Sweeping" in on_a_terminal("sweep")


def test_help_loads_none_of_the_heavy_libraries():
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    code += "; from nimblebrain_operator.cli.app import main; main()"
    loaded = subprocess.check_output([sys.executable, "-c", code, "--help"], text=True).split()
    assert {"kopf", "kubernetes", "pydantic", "cryptography", "aiohttp", "rich", "yaml"}.isdisjoint(loaded)
    assert "typer" in loaded


def test_the_wrong_ring_seals_nothing_and_an_unmerged_one_seals_no_instance_key(shell):
    shell.files.put("instance", "sealed", "v")
    FileStore(shell.work_dir).put("instance", "seeded", "v")
    old, shell.ring = shell.ring, codec.generate_key()
    assert "not in this ring" in shell.run("sweep", code=1)
    shell.ring += f",{old}"
    shell.run("secrets", "set", "k", input="v")
    shell.ring = old
    assert [shell.files.get("instance", key) for key in ("sealed", "seeded", "k")] == ["v"] * 3


def test_no_value_is_stored_in_plaintext_on_the_word_of_a_config_that_does_not_parse(shell, tmp_path):
    (shell.work_dir / "nimblebrain.json").rename(tmp_path / "mounted.json")
    shell.ring = None
    assert "the ring is needed" in shell.run("secrets", "set", "k", "-c", tmp_path / "mounted.json", input="v", code=1)
    (shell.work_dir / "nimblebrain.json").write_text("{,}")
    assert "sealing may be on" in shell.run("secrets", "set", "k", input="v", code=1)


def test_stray_files_are_no_scopes_and_a_wrong_directory_is_no_good_news(shell, tmp_path):
    for path in ("users/.DS_Store", f"archived/{TEAM}-backup.tgz"):
        (shell.work_dir / path).parent.mkdir()
        (shell.work_dir / path).touch()
    assert "Errors: 0" in shell.run("check", "--output", "text")
    for command in ("check", "export", "sweep"):
        assert "point --work-dir" in shell.run(command, "--work-dir", tmp_path, code=1)


def test_a_format_is_not_taken_for_the_name_of_a_ring_file(shell):
    assert "write -o json" in shell.run("ring", "rotate", "--output", "json", code=2)
