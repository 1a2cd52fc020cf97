"""Catalog files as people save them."""

import json

import pytest
import yaml

from nimblebrain_operator.api.catalog import load_catalog

ENTRY = {
    "name": "com.acme/db",
    "description": "Données \N{CARD FILE BOX}",
    "version": "1.0.0",
    "remotes": [{"type": "sse", "url": "https://mcp.example.com/sse"}],
}
CLEAN = yaml.safe_dump({"servers": [ENTRY]}, allow_unicode=True)
SAVED = {
    "crlf.yaml": CLEAN.replace("\n", "\r\n").encode(),
    "bom.yaml": CLEAN.encode("utf-8-sig"),
    "utf-16.yml": CLEAN.encode("utf-16"),
    "stray-spaces.yaml": CLEAN.replace("\n", "  \n").encode(),
    "empty-documents.YAML": f"---\n# nothing\n---\n{CLEAN}---\n\n".encode(),
    "bare-list.json": json.dumps([ENTRY], indent="\t").encode(),
    "bom.json": json.dumps({"servers": [ENTRY]}, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
}


@pytest.mark.parametrize("name", SAVED)
def test_however_it_was_saved_it_means_the_same(tmp_path, name):
    (tmp_path / "clean.yaml").write_bytes(CLEAN.encode())
    (tmp_path / name).write_bytes(SAVED[name])
    catalog = load_catalog(tmp_path / name)
    assert catalog == load_catalog(tmp_path / "clean.yaml")
    assert catalog.entries["com.acme/db"].description == ENTRY["description"]


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (CLEAN.encode("latin-1", "ignore"), "save it as UTF-8"),
        (b"server: []", "write `servers:`"),
        (b"[{", "not valid"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_the_others_still_load(tmp_path, content, says):
    (tmp_path / "bad.yaml").write_bytes(content)
    (tmp_path / "good.yaml").write_bytes(CLEAN.encode())
    catalog = load_catalog(tmp_path)
    [fault] = catalog.faults
    assert fault.startswith("bad.yaml")
    assert says in fault
    assert list(catalog.entries) == ["com.acme/db"]
