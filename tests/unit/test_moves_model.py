"""Random edits, lost Secrets, crashes and boots. No host is ever sent a value that was meant for another.

Each Secret belongs to one host, and every spec pairs them rightly. What the runtime has loaded, and what it would load
if it booted now, are checked before every write.
"""

import json
import math
import os
import random
import time

import pytest

from e2e.manifests import bearer, connector, supply, workspace
from nimblebrain_operator.api.kinds import CONNECTOR, WORKSPACE
from nimblebrain_operator.api.status import Reason
from nimblebrain_operator.apply.homes import Peers
from nimblebrain_operator.apply.workspaces import Workspaces
from nimblebrain_operator.plan.context import Context
from nimblebrain_operator.plan.draft import Desired
from nimblebrain_operator.store.seal import Sealer
from nimblebrain_operator.store.secret import Secret
from nimblebrain_operator.workdir.volume import Volume
from tests.support.crashing import before_each_write

HOSTS, NAMES, OWN_KEYS, SHARED_KEY = "abc", "xyz", ("k", "l", "m"), "shared"
PEERS = Peers(lambda _: True, lambda _: False)


class Crash(BaseException):
    pass


class Model:
    def __init__(self, volume, seed, *, runtime):
        self.volume, self.chance, self.runtime = volume, random.Random(seed), runtime
        self.operator, self.booted, self.loaded = Workspaces(volume), 0.0 if runtime else math.inf, []
        self.fuse, self.history = None, [f"seed {seed}"]
        self.sources = {host: {"token": Secret(f"{host}0".encode())} for host in HOSTS}
        # Name -> key, host and state. Those that name the Workspace's key go wherever its Secret belongs.
        self.installs, self.shared_host, self.shared_state = {}, "a", "fine"

    def story(self, *ending):
        return "\n".join(map(str, (*self.history, *ending)))

    def rows(self):
        paths = list(self.volume.path.glob("workspaces/ws_*/workspace.json"))
        return json.loads(paths[0].read_text())["connectors"] if paths else []

    def value(self, row):
        [home] = self.volume.path.glob("workspaces/ws_*")
        path = home / "credentials/secrets" / row["transport"]["auth"]["token"]["key"]
        return path.read_text() if path.exists() else None

    def check(self):
        for row in (*self.loaded, *self.rows()):
            value = self.value(row)
            assert value is None or row["url"].startswith(f"https://{value[0]}."), self.story(row, value)

    def before_write(self):
        self.check()
        if self.fuse is not None:
            self.fuse -= 1
            if self.fuse < 0:
                raise Crash

    def desired(self):
        def parsed(kind, body, state):
            body["spec"] |= {"suspended": {"suspend": True}, "invalid": {"adopt": 7}}.get(state, {})
            if state == "deleted":
                body["metadata"]["deletionTimestamp"] = "now"
            return kind.parse(body)

        installs = []
        for name, (key, host, state) in self.installs.items():
            host = self.shared_host if key == SHARED_KEY else host
            secrets = [] if key == SHARED_KEY else [supply(key, host)]
            body = bearer(name, "team", key=key, url=f"https://{host}.example.com/mcp", secrets=secrets)
            if state == "uncatalogued":
                body = connector(name, "team", catalogId="com.acme/db", serverName=name, secrets=secrets)
            body["spec"] |= {"headers": {"x-edit": "1"}} if state == "edited" else {}
            installs.append(parsed(CONNECTOR, body, state))
        team = workspace("team", secrets=[supply(SHARED_KEY, self.shared_host)])
        return Desired("team", parsed(WORKSPACE, team, self.shared_state), tuple(installs), self.sources)

    def converge(self):
        context = Context(Sealer(plaintext=True), self.booted)
        try:
            outcome = self.operator.converge(self.desired(), context, PEERS, confirmed=True)
        except Crash:
            self.operator = Workspaces(self.volume)
            return None
        finally:
            self.fuse = None
        self.check()
        self.installs = {name: it for name, it in self.installs.items() if CONNECTOR.ref(name) not in outcome.finished}
        return outcome

    def boot(self):
        if self.runtime:
            self.loaded, self.booted = self.rows(), time.time()

    def edit(self):
        chance, name, host = self.chance, self.chance.choice(NAMES), self.chance.choice(HOSTS)
        move = chance.choice(["install"] * 4 + ["state"] * 2 + ["rotate"] * 2 + ["lose", "share", "workspace"])
        if move == "install":
            self.installs[name] = (chance.choice([*OWN_KEYS, SHARED_KEY]), host, "fine")
        elif move == "state" and name in self.installs:
            key, host, _ = self.installs[name]
            states = ["fine", "edited", "deleted", "deleted", "suspended", "invalid", "uncatalogued"]
            self.installs[name] = (key, chance.choice([host, host, *HOSTS]), chance.choice(states))
        elif move == "rotate":
            self.sources[host] = {"token": Secret(f"{host}{len(self.history)}".encode())}
        elif move == "lose":
            self.sources.pop(host, None)
        elif move == "share":
            self.shared_host = host
        elif move == "workspace":
            self.shared_state = chance.choice(["fine", "fine", "suspended", "invalid"])

    def step(self):
        for _ in range(self.chance.randint(1, 3)):
            self.edit()
        if self.chance.random() < 0.25:
            self.fuse = self.chance.randrange(10)
        boots = self.chance.random() < 0.3
        self.history.append(
            (dict(self.installs), self.shared_host, self.shared_state, [*self.sources], self.fuse, boots)
        )
        self.converge()
        if boots:
            self.boot()

    def settle(self):
        """With sound specs and every Secret there, all of it clears by itself."""
        self.sources |= {host: {"token": Secret(f"{host}-last".encode())} for host in HOSTS}
        keys = self.chance.sample([*OWN_KEYS, SHARED_KEY], 3)
        self.installs = {name: (key, self.chance.choice(HOSTS), "fine") for name, key in zip(NAMES, keys, strict=True)}
        self.shared_state = "fine"
        self.history.append(dict(self.installs))
        self.converge()
        self.boot()
        outcome = self.converge()
        assert {verdict.reason for verdict in outcome.verdicts.values()} == {Reason.RECONCILED}, self.story()
        assert all(self.value(row).endswith("-last") for row in self.rows())
        assert not self.converge().wrote
        stored = {path.name for path in self.volume.path.glob("workspaces/*/credentials/secrets/*")}
        assert {key for key in stored if not key.startswith(".")} == {*keys, SHARED_KEY}, self.story()


@pytest.mark.parametrize("runtime", [True, False])
def test_no_host_is_sent_the_value_of_another(tmp_path, monkeypatch, runtime):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for seed in range(int(os.environ.get("MODEL_SEEDS", "150"))):
        (directory := tmp_path / str(seed)).mkdir()
        with Volume(directory) as volume, monkeypatch.context() as patches:
            volume.store.sealer = Sealer(plaintext=True)
            model = Model(volume, seed, runtime=runtime)
            before_each_write(model.before_write, patches.setattr)
            for _ in range(15):
                model.step()
            model.settle()
