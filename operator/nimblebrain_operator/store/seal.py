"""The bytes of a secret file: `NBS1.<kid>.<salt>.<iv>.<body>`, or plaintext. Knows nothing of files."""

import base64
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from nimblebrain_operator.errors import UserError
from nimblebrain_operator.store.ring import DOMAIN, Ring, RingKey
from nimblebrain_operator.store.secret import Secret

MAGIC = b"NBS1."
_SALT_BYTES, _IV_BYTES, _TAG_BYTES = 16, 12, 16
_GRAMMAR = re.compile(rb"NBS1\.([0-9a-f]{16})\.([\w-]{22})\.([\w-]{16})\.([\w-]+)")

Failure = Literal["malformed", "unknown_kid", "auth_failed", "no_sealer"]


class SealError(Exception):
    def __init__(self, reason: Failure, kid: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.kid = kid


@dataclass(frozen=True)
class Sealer:
    """The keys that open, and the one that seals. With no `sealing_id` and not `plaintext`, nothing can be written."""

    keys: Mapping[str, RingKey] = field(default_factory=dict)
    sealing_id: str | None = None
    plaintext: bool = False

    @classmethod
    def of(cls, ring: Ring) -> Self:
        return cls({key.id: key for key in ring.keys}, ring.ids[0])

    @property
    def can_write(self) -> bool:
        return self.plaintext or self.sealing_id is not None

    def holds_key_material(self, value: Secret) -> bool:
        return any(encoded.reveal() in value.reveal() for encoded in self._encoded_keys)

    @cached_property
    def _encoded_keys(self) -> list[Secret]:
        return [key.encoded() for key in self.keys.values()]

    def encode(self, scope_label: str, key: str, value: Secret) -> bytes:
        if self.plaintext:
            # The runtime cuts one final newline from a plaintext file.
            return value.reveal() + b"\n" if value.reveal().endswith(b"\n") else value.reveal()
        if self.sealing_id is None:
            raise UserError("no key is known that the runtime can open, so nothing was written")
        salt, iv, info = os.urandom(_SALT_BYTES), os.urandom(_IV_BYTES), _info(scope_label, key)
        body = _cipher(self.keys[self.sealing_id], salt, info).encrypt(iv, value.reveal(), info)
        return MAGIC + b".".join((self.sealing_id.encode(), _to_text(salt), _to_text(iv), _to_text(body)))

    def decode(self, scope_label: str, key: str, content: bytes) -> tuple[Secret, str | None]:
        """The value, and the id of the key that sealed it (None for plaintext)."""
        if not content.startswith(MAGIC):
            return Secret(content.removesuffix(b"\n")), None
        match = _GRAMMAR.fullmatch(content)
        if not match:
            raise SealError("malformed")
        kid = match[1].decode()
        salt, iv, body = map(_from_text, match.groups()[1:])
        if len(body) < _TAG_BYTES:
            raise SealError("malformed")
        if kid not in self.keys:
            raise SealError("unknown_kid" if self.keys else "no_sealer", kid)
        info = _info(scope_label, key)
        try:
            return Secret(_cipher(self.keys[kid], salt, info).decrypt(iv, body, info)), kid
        except InvalidTag:
            raise SealError("auth_failed", kid) from None


def _info(scope_label: str, key: str) -> bytes:
    return DOMAIN + f"|{scope_label}|{key}".encode(errors="surrogateescape")


def _cipher(ring_key: RingKey, salt: bytes, info: bytes) -> AESGCM:
    return AESGCM(HKDF(SHA256(), 32, salt, info).derive(ring_key.material.reveal()))


def _to_text(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _from_text(text: bytes) -> bytes:
    # No byte string encodes to 4n + 1 characters, and only the canonical spelling of the others is valid.
    if len(text) % 4 == 1 or _to_text(data := base64.urlsafe_b64decode(text + b"==")) != text:
        raise SealError("malformed")
    return data
