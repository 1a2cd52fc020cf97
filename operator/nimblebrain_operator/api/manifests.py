"""Manifests read from files, with the checks that the API server would make."""

import base64
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from nimblebrain_operator.api.common import API_VERSION, GROUP, SOURCE_LABEL
from nimblebrain_operator.api.documents import SUFFIXES, Document, FieldPath, read_documents, without_nulls
from nimblebrain_operator.api.kinds import CONNECTOR, KINDS, Resource
from nimblebrain_operator.api.rules import field_name
from nimblebrain_operator.api.scalars import KubectlLoader
from nimblebrain_operator.errors import UserError, describe
from nimblebrain_operator.store.names import OBJECT_NAME_PATTERN
from nimblebrain_operator.store.secret import Secret

_KINDS = {kind.name: kind for kind in KINDS}
_TOP_LEVEL = {"apiVersion", "kind", "metadata", "spec", "status"}


@dataclass
class Manifests:
    namespace: str | None = None
    # By kind, then by name, in the order read.
    resources: dict[str, dict[str, Resource[Any]]] = field(default_factory=lambda: {name: {} for name in _KINDS})
    sources: dict[str, dict[str, Secret]] = field(default_factory=dict)
    unlabelled: set[str] = field(default_factory=set)
    # `Kind/name` -> `file:line`.
    places: dict[str, str] = field(default_factory=dict)
    namespaces: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    def read(self, path: Path, *, named: bool) -> None:
        """A folder may hold other YAML, but a file that was named has to be a manifest."""
        try:
            with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
                for document in read_documents(file, "<stdin>" if str(path) == "-" else str(path), KubectlLoader):
                    self._add(document, document.value, (), named)
        except (OSError, UserError) as error:
            self.errors.append(describe(error))

    def finish(self) -> None:
        resources = [resource for named in self.resources.values() for resource in named.values()]
        used = {name for resource in resources for name in resource.secret_names()}
        refs = (*(resource.ref for resource in resources), *(f"Secret/{name}" for name in used))
        if len(namespaces := {self.namespaces[ref] for ref in refs if ref in self.namespaces}) > 1:
            self.errors.append(f"the manifests span namespaces {', '.join(sorted(namespaces))}; choose a --namespace")
        if not resources and not self.errors:
            self.errors.append("no Workspace, ConnectorInstall or CredentialStore was found; check -f and --namespace")
        for name in sorted(used & self.unlabelled):
            fix = f'add the label {SOURCE_LABEL}: "true", in quotes'
            self.errors.append(f"{self.places[f'Secret/{name}']}: Secret/{name}: it is used as a source; {fix}")

    def _add(self, document: Document, body: Any, at: FieldPath, named: bool) -> None:
        def refuse(path: FieldPath, message: str) -> None:
            self.errors.append(": ".join(filter(None, (document.where(at + path), ref, field_name(path), message))))

        ref = ""
        fields = body if isinstance(body, dict) else {}
        kind, api_version = fields.get("kind"), fields.get("apiVersion")
        if isinstance(body, list) or (str(kind).endswith("List") and isinstance(fields.get("items"), list)):
            for index, item in enumerate(fields.get("items", body)):
                self._add(document, item, (*at, "items", index) if fields else (*at, index), named)
            return None
        if not (isinstance(kind, str) and isinstance(api_version, str)):
            if named or fields.keys() & {"apiVersion", "kind", "spec"}:
                refuse((), "not a Kubernetes object; write apiVersion and kind at the top level")
            return None
        is_secret = (api_version, kind) == ("v1", "Secret")
        if not is_secret and not _meant_for_us(api_version, kind):
            return None
        body = without_nulls(body)
        meta = body["metadata"] if isinstance(body.get("metadata"), dict) else {}
        name, namespace = meta.get("name"), meta.get("namespace")
        if self.namespace and namespace not in (None, self.namespace):
            return None
        if not (isinstance(name, str) and re.fullmatch(OBJECT_NAME_PATTERN, name)):
            return refuse(("metadata", "name"), "write a name of lower-case letters, digits, '-' and '.'")
        if (ref := f"{kind}/{name}") in self.places:
            return refuse((), f"also defined at {self.places[ref]}; keep one, or choose a --namespace")
        self.places[ref] = document.where(at)
        self.namespaces |= {ref: str(namespace)} if namespace else {}
        for path, message in self._add_secret(name, body) if is_secret else self._add_resource(name, body):
            refuse(path, message)
        return None

    def _add_resource(self, name: str, body: dict[str, Any]) -> Iterator[tuple[FieldPath, str]]:
        if body["apiVersion"] != API_VERSION:
            yield ("apiVersion",), f"write {API_VERSION}"
        elif (kind := _KINDS.get(body["kind"])) is None:
            yield ("kind",), f"{GROUP} has {', '.join(_KINDS)}"
        else:
            yield from (((str(extra),), "unknown field; check its indentation") for extra in body.keys() - _TOP_LEVEL)
            resource = kind.parse(body | {"metadata": {"name": name}})
            if resource.spec:
                self.resources[kind.name][name] = resource
            yield from resource.faults

    def _add_secret(self, name: str, body: dict[str, Any]) -> Iterator[tuple[FieldPath, str]]:
        labels = body["metadata"].get("labels")
        # What SOPS has encrypted is not the value, and its labels may be encrypted too.
        if "sops" in body:
            return
        if not isinstance(labels, dict) or labels.get(SOURCE_LABEL) != "true":
            self.unlabelled.add(name)
            return
        values = self.sources[name] = {}
        for section in ("data", "stringData"):
            if not isinstance(entries := body.get(section, {}), dict):
                yield (section,), "must be a mapping of keys to values"
                continue
            for key, text in entries.items():
                if not isinstance(text, str):
                    yield (section, str(key)), "must be text; put it in quotes"
                    continue
                try:
                    unwrapped = re.sub("[\r\n]", "", text)
                    content = base64.b64decode(unwrapped, validate=True) if section == "data" else text.encode()
                    values[str(key)] = Secret(content)
                except ValueError:
                    yield (section, str(key)), "is not base64; encode it, or put it under stringData"


def _meant_for_us(api_version: str, kind: str) -> bool:
    """A mistyped group counts: passed over, the resource would look deleted to --prune."""
    group = api_version.rpartition("/")[0].lower()
    if "nimblebrain" in api_version or kind == CONNECTOR.name:
        return True
    return kind in _KINDS and (
        not group or SequenceMatcher(None, group.removeprefix("operator."), "nimblebrain.ai").ratio() > 0.75
    )


def manifest_files(paths: list[Path]) -> list[tuple[Path, bool]]:
    """Each file, and whether it was named rather than found in a folder."""

    def fail(error: OSError) -> None:
        raise error

    files, visited = {}, set[str]()
    for path in paths:
        if not path.is_dir():
            files[path] = True
            continue
        for folder, folders, names in os.walk(path, onerror=fail, followlinks=True):
            if (real := os.path.realpath(folder)) in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            found = (name for name in sorted(names) if name.lower().endswith(SUFFIXES) and not name.startswith("."))
            files |= {Path(folder, name): False for name in found}
    return list(files.items())
