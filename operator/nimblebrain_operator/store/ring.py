"""The key ring. It accepts exactly the rings that the runtime boots with."""

import base64
import hmac
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from nimblebrain_operator.errors import UserError
from nimblebrain_operator.store.secret import Secret

DOMAIN = b"nimblebrain/credential-store/v1"
MAX_KEYS = 3
MIN_KEY_BYTES = 32
MAX_RING_BYTES = 64 * 1024
# What JavaScript's trim() removes: unlike Python's strip() it takes a BOM, and leaves U+001C to U+001F and U+0085.
_SPACE = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200B)))
_MAKE_ONE = "make a key with `openssl rand -base64 32`"

RingFault = Literal["empty", "too_many", "too_large", "not_base64", "too_short", "placeholder"]


class RingError(UserError):
    def __init__(self, reason: RingFault, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True, slots=True)
class RingKey:
    id: str
    material: Secret

    @classmethod
    def of(cls, material: bytes) -> Self:
        return cls(hmac.digest(material, DOMAIN + b"|kid", "sha256")[:8].hex(), Secret(material))

    @classmethod
    def generate(cls) -> Self:
        return cls.of(secrets.token_bytes(MIN_KEY_BYTES))

    def encoded(self) -> Secret:
        return Secret(base64.b64encode(self.material.reveal()))


@dataclass(frozen=True, slots=True)
class Ring:
    """The first key seals, and every key opens."""

    keys: tuple[RingKey, ...]

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(key.id for key in self.keys)

    def encoded(self) -> Secret:
        return Secret(b",".join(key.encoded().reveal() for key in self.keys))


def parse_ring(text: Secret) -> Ring:
    if len(text.reveal()) > MAX_RING_BYTES:
        raise RingError("too_large", "the ring is larger than 64 KiB; it should hold one to three base64 keys")
    parts = text.reveal().decode(errors="replace").split(",")
    entries = [entry for part in parts if (entry := part.strip(_SPACE))]
    if not entries:
        raise RingError("empty", f"the ring holds no key; {_MAKE_ONE}")
    if len(entries) > MAX_KEYS:
        raise RingError("too_many", f"the ring holds {len(entries)} keys and the runtime takes 3; drop a retirable one")
    return Ring(tuple(_parse_key(entry, number) for number, entry in enumerate(entries, 1)))


def read_ring_file(path: Path) -> Ring:
    # Opened by path each time, so that a swapped symlink is followed.
    try:
        with path.open("rb") as file:
            return parse_ring(Secret(file.read(MAX_RING_BYTES + 1)))
    except OSError as error:
        # The path is not echoed: it may be the ring itself, in the wrong place.
        fix = "check the path given to --ring-file, and its mount"
        raise UserError(f"the ring file cannot be read ({error.strerror}); {fix}") from None


def _parse_key(entry: str, number: int) -> RingKey:
    try:
        material = base64.b64decode(entry, validate=True)
    except ValueError:
        material = b""
    if base64.b64encode(material).decode() != entry:
        raise RingError(
            "not_base64",
            f"key {number} of the ring is not padded standard base64; "
            "separate keys with commas, leave out quotes, names and comments, and save it as UTF-8",
        )
    if len(material) < MIN_KEY_BYTES:
        raise RingError("too_short", f"key {number} of the ring has {len(material)} bytes and needs 32; {_MAKE_ONE}")
    if set(material) in ({0x00}, {0xFF}):
        raise RingError("placeholder", f"key {number} of the ring is a placeholder; {_MAKE_ONE}")
    return RingKey.of(material)
