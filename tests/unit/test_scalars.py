"""Unquoted YAML values, against kubectl itself."""

import json
import subprocess

import yaml

from e2e.tools import tool
from nimblebrain_operator.api.scalars import KubectlDumper, KubectlLoader, RuntimeLoader

WORDS = [
    "y",
    "Y",
    "n",
    "N",
    "yes",
    "No",
    "ON",
    "off",
    "true",
    "False",
    "tRue",
    "~",
    "null",
    "Null",
    "nil",
    "0",
    "-0",
    "+1",
    "17",
    "017",
    "089",
    "0o17",
    "0x1F",
    "0b11",
    "1_000",
    "1:30",
    "190:20:30.15",
    "1e3",
    "1E-2",
    "1.5",
    "1.",
    ".5",
    "-.5",
    "1.2.3",
    "0x",
    "0o8",
    "_1",
    "1__0",
    "1_",
    "0_8",
    "+",
    ".",
    "e3",
    "=",
    "2027-01-02",
    "2027-01-02T03:04:05Z",
    "v1",
    "12ab",
    "12e4567",
    "0X1F",
    "0O17",
    "0B11",
    ".5_0",
    ".5__0",
]
HEAD = "apiVersion: a.b/v1\nkind: C\nmetadata: {name: d}\n"


def as_kubectl_reads(text):
    command = [tool("kubectl"), "label", "--local", "-f", "-", "a=b", "-o", "json"]
    return json.loads(subprocess.check_output(command, input=HEAD + text, text=True, env={}))["spec"]


def typed(values):
    return [(word, value, isinstance(value, bool)) for word, value in zip(WORDS, values, strict=True)]


def test_manifests_are_read_as_kubectl_reads_them():
    text = "spec:\n" + "".join(f"- {word}\n" for word in WORDS)
    assert typed(yaml.load(text, KubectlLoader)["spec"]) == typed(as_kubectl_reads(text))


def test_exported_text_stays_text():
    spec = dict(zip(WORDS, WORDS, strict=True))
    text = yaml.dump({"spec": spec}, Dumper=KubectlDumper)
    assert as_kubectl_reads(text) == yaml.safe_load(text)["spec"] == spec


def test_a_catalog_has_only_true_and_false():
    assert yaml.load("[no, y, true, 1e3]", RuntimeLoader) == ["no", "y", True, 1000]
