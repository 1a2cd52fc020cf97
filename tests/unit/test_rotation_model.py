"""Ring edits, Secret changes, operator crashes and runtime restarts in random orders, on a virtual clock.

The operator's side is its real decision logic and its real file writes. The runtime's side is the stand-in's store.
"""

import contextlib
import itertools
import os
import random
import time
from dataclasses import replace

import pytest

from e2e.manifests import store, supply, workspace
from e2e.standin import codec
from e2e.standin.store import FileStore
from nimblebrain_operator.api.kinds import STORE, WORKSPACE
from nimblebrain_operator.apply.homes import Peers
from nimblebrain_operator.apply.ring import RingKeeper
from nimblebrain_operator.apply.store import InstanceAndUsers
from nimblebrain_operator.apply.workspaces import Workspaces
from nimblebrain_operator.plan.abandon import Abandonment
from nimblebrain_operator.plan.context import Context
from nimblebrain_operator.plan.draft import Desired
from nimblebrain_operator.plan.restarts import Pacing, restart_due, unmet
from nimblebrain_operator.plan.runtime import Runtime
from nimblebrain_operator.store.ring import Ring, RingKey
from nimblebrain_operator.store.secret import Secret
from nimblebrain_operator.workdir.survey import Survey
from nimblebrain_operator.workdir.volume import Volume
from tests.support.crashing import before_each_write
from tests.support.observing import snapshot

KEYS = [RingKey.of(bytes([n, *range(31)])) for n in range(1, 4)]
TEAM = WORKSPACE.parse(workspace("team", secrets=[supply("a", "s", "a"), supply("b", "s", "b")]))
INSTANCE = STORE.parse(
    store(secrets=[supply("c", "s", "c")], users=[{"userId": "u", "secrets": [supply("d", "s", "d")]}])
)


class Killed(BaseException):
    pass


class Operator:
    def __init__(self, path):
        self.volume = Volume(path)
        self.survey, self.workspaces, self.scopes = (
            Survey(self.volume),
            Workspaces(self.volume),
            InstanceAndUsers(self.volume),
        )
        self.keeper, self.booted = RingKeeper(self.survey), 0.0

    def tick(self, ring, runtime, sources, abandonment):
        """Returns what it says of the ring, and whether it restarts the runtime."""
        self.survey.run()
        state = self.keeper.step(ring, runtime, abandonment)
        self.booted = runtime.started if runtime.ready else self.booted
        context = Context(self.volume.store.sealer, self.booted, runtime.sweeping)
        self.workspaces.converge(Desired("team", TEAM, (), sources), context, Peers(bool, bool), confirmed=True)
        debts = self.scopes.converge(INSTANCE, sources, context, state.boot_sealer).debts | state.debts
        due = restart_due(unmet(debts.values(), runtime), runtime, Pacing(0), time.time(), busy=False)
        return state, due and not state.holds_restarts


class World:
    def __init__(self, path, chance, monkeypatch):
        self.path, self.chance, self.counter = path, chance, itertools.count(1)
        self.now, self.fuse = 1e9, None
        monkeypatch.setattr(time, "time", self.read_clock)
        # Durability is not what this tests, and a synced write is a hundred times slower.
        monkeypatch.setattr(os, "fsync", lambda fd: None)
        before_each_write(self.burn_fuse, monkeypatch.setattr)
        self.ring = self.valid_ring = Ring((KEYS[0],))
        self.sources = {"s": {name: Secret(b"0") for name in "abcd"}}
        self.operator, self.restarts, self.boot_unseen = None, 0, False
        self.start_container()

    def read_clock(self):
        self.now += 0.01
        return self.now

    def burn_fuse(self):
        if self.fuse == 0:
            raise Killed
        self.fuse = self.fuse and self.fuse - 1

    def files(self, ring):
        return FileStore(self.path, [key.material.reveal() for key in ring.keys])

    def sealed_files(self):
        found = {path: path.read_text() for path in self.path.glob("**/credentials/secrets/[!.]*")}
        return {path: text for path, text in found.items() if text.startswith("NBS1.")}

    def kids_on_disk(self):
        return {codec.sealed_kid(text) for text in self.sealed_files().values()}

    def start_container(self):
        self.now += 1
        self.loaded, self.swept, self.boot_unseen = self.ring, False, True
        running = isinstance(self.ring, Ring)
        self.runtime = Runtime(str(next(self.counter)), self.now, running, pods=frozenset({"pod"}))

    def advance_boot(self):
        if not self.runtime.running:
            self.start_container()
        elif not self.swept:
            self.files(self.loaded).sweep()
            self.swept = True
        else:
            self.runtime = replace(self.runtime, ready=True, serving=True)

    def edit_ring(self):
        # A ring that came, was booted with and went again, all unseen, leaves no evidence: a documented limit.
        if self.boot_unseen:
            return
        self.now += 1
        if self.chance.random() < 0.15:
            self.ring = "not valid"
        else:
            self.ring = self.valid_ring = Ring(tuple(self.chance.sample(KEYS, self.chance.randint(1, 3))))

    def change_secret(self):
        self.sources["s"][self.chance.choice("abcd")] = Secret(str(next(self.counter)).encode())

    def write_from_the_ui(self):
        if self.runtime.ready:
            self.files(self.loaded).put("user:ui", f"key{self.chance.randrange(3)}", "typed")

    def stop_operator(self):
        if self.operator:
            self.operator.volume.__exit__()
        self.operator = None

    def crash_in_a_tick(self):
        self.tick(fuse=self.chance.randrange(12))
        self.stop_operator()

    def tick(self, fuse=None):
        self.operator = self.operator or Operator(self.path)
        before, state, restart = self.sealed_files(), None, False
        self.fuse = fuse
        with contextlib.suppress(Killed):
            state, restart = self.operator.tick(self.ring, self.runtime, self.sources, Abandonment())
        self.fuse = None
        after = self.sealed_files()

        # Promise 4: every file is whole.
        everything = self.files(Ring(tuple(KEYS)))
        assert all(everything.get(scope, key) for scope in everything.scopes() for key in everything.keys(scope))
        # Promise 1: the running runtime opens what was just sealed. Only a first boot's instance key goes ahead of it.
        for path, text in after.items():
            for_first_boot = path.name == "c" and path not in before and not self.runtime.serving
            if before.get(path) != text and self.runtime.running and not for_first_boot:
                assert codec.sealed_kid(text) in self.loaded.ids
        if state is None:
            return
        self.boot_unseen = False
        assert not set(state.retirable) & self.kids_on_disk()
        if restart:
            # Promise 1: the new ring opens all that the running one does.
            assert self.kids_on_disk() & set(self.loaded.ids if self.runtime.running else ()) <= set(self.ring.ids)
            self.restarts += 1
            self.start_container()


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODEL_SEEDS", "150"))))
def test_the_promises_hold_in_any_order_of_events(seed, tmp_path, monkeypatch):
    chance = random.Random(seed)
    world = World(tmp_path, chance, monkeypatch)
    steps = {
        world.tick: 6,
        world.advance_boot: 6,
        world.edit_ring: 3,
        world.change_secret: 3,
        world.crash_in_a_tick: 2,
        world.write_from_the_ui: 1,
        world.stop_operator: 1,
        world.start_container: 1,
    }
    for step in chance.choices(list(steps), list(steps.values()), k=70):
        step()

    # With every key back in the ring, the job gets finished with no other help.
    world.tick()
    world.ring, restarts = Ring(tuple(chance.sample(KEYS, 3))), world.restarts
    for _ in range(10):
        world.tick()
        world.advance_boot()
    assert world.restarts - restarts <= 2
    assert world.kids_on_disk() == {world.ring.ids[0]}
    files = world.files(world.loaded)
    stored = {key: files.get(scope, key) for scope in files.scopes() for key in files.keys(scope) if len(key) == 1}
    assert stored == {name: value.reveal().decode() for name, value in world.sources["s"].items()}

    # Promise 5: then nothing more happens, not even for a new operator.
    before = snapshot(tmp_path), world.restarts
    for _ in range(2):
        world.tick()
        world.stop_operator()
    assert (snapshot(tmp_path), world.restarts) == before


def settled_world(path, monkeypatch):
    world = World(path, random.Random(0), monkeypatch)
    for _ in range(10):
        world.tick()
        world.advance_boot()
    world.write_from_the_ui()
    return world


def test_an_abandonment_that_is_killed_at_any_write_is_finished(tmp_path, monkeypatch):
    lost = Abandonment(frozenset({KEYS[0].id}))
    for writes in itertools.count():
        (path := tmp_path / str(writes)).mkdir()
        with monkeypatch.context() as patch:
            world = settled_world(path, patch)
            world.ring, world.fuse, killed = Ring((KEYS[1],)), writes, True
            with contextlib.suppress(Killed):
                world.operator.keeper.step(world.ring, world.runtime, lost)
                killed = False
            world.fuse = None
            world.stop_operator()
            world.operator = Operator(path)
            for _ in range(8):
                if world.operator.tick(world.ring, world.runtime, world.sources, lost)[1]:
                    world.start_container()
                world.advance_boot()
            world.stop_operator()
        assert (world.loaded, world.kids_on_disk()) == (world.ring, {KEYS[1].id})
        assert len(list(path.rglob("key?"))) == 1, "what was typed in the UI is either re-sealed or set aside"
        if not killed:
            break
    assert writes > 5


@pytest.mark.parametrize(
    ("meanwhile", "says"),
    [
        ((), "The running pod's environment still has it"),
        (("restart",), "may have started without it"),
        (("restart", "no history"), "may have started without it"),
        (("scale to zero",), "No runtime is seen running"),
    ],
)
def test_the_pod_is_said_to_have_a_dropped_key_only_if_it_does(tmp_path, monkeypatch, meanwhile, says):
    world = settled_world(tmp_path, monkeypatch)
    world.stop_operator()
    world.ring = Ring((KEYS[1],))
    if "restart" in meanwhile:
        world.start_container()
    if "no history" in meanwhile:
        (tmp_path / ".nimblebrain-operator.json").unlink()
    runtime = Runtime() if "scale to zero" in meanwhile else world.runtime
    world.operator = Operator(tmp_path)
    state, _ = world.operator.tick(world.ring, runtime, world.sources, Abandonment())
    world.stop_operator()
    assert [(problem.reason, says in problem.message) for problem in state.problems] == [("KeyStillInUse", True)]
