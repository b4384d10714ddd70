"""Checks names and passwords, for every protocol and the admin port.

Argon2 is slow on purpose, so it runs off the loop, and only until a user's right password has
been seen once. From then on a keyed digest of it decides, for right and wrong attempts alike.
"""

import asyncio
import hmac
import secrets
from dataclasses import dataclass
from typing import Final

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError

from batonmq.config import schema
from batonmq.config.password_hashes import ARTEMIS_HASH, matches_artemis_hash
from batonmq.core.access import ANONYMOUS, User
from batonmq.model.errors import NoRoom, NotAllowed

HASHING_THREADS: Final = 2
MAX_ATTEMPTS_PER_NAME: Final = 4  # Different passwords being judged at one time.
MAX_PASSWORD_LENGTH: Final = 4096
REFUSAL_SECONDS: Final = 0.5  # Every refusal takes this long, so its time does not say why.

_HASHER: Final = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)


def hash_password(password: str) -> str:
    """The Argon2id hash to store as a user's `password_hash`."""
    return _HASHER.hash(password)


@dataclass
class _Account:
    user: User
    password_hash: str | None
    digest: bytes | None  # Of the right password, once it is known.


class Logins:
    def __init__(self, config: schema.Config) -> None:
        self._key = secrets.token_bytes(32)
        self._accounts: dict[str, _Account] = {}
        self._attempts: dict[str, dict[bytes, asyncio.Task[None]]] = {}
        self._threads = asyncio.Semaphore(HASHING_THREADS)
        self.reload(config)

    def reload(self, config: schema.Config) -> None:
        self._allow_anonymous = bool(config.allow_anonymous)
        self._accounts = {entry.name: self._account_for(entry) for entry in config.users}

    def current(self, user: User) -> User | None:
        """What someone who logged in earlier is now, or None if they could no longer log in."""
        if user.name is None:
            return user if self._allow_anonymous else None
        account = self._accounts.get(user.name)
        return account.user if account else None

    async def check(self, name: str | None, password: str | None) -> User:
        if self._allow_anonymous and not (name and self._accounts):
            return ANONYMOUS
        if not name:
            raise NotAllowed("this broker needs a login; give a user name and a password")
        password = password or ""
        if len(password) > MAX_PASSWORD_LENGTH:
            raise NotAllowed(f"the password is too long; the limit is {MAX_PASSWORD_LENGTH}")
        digest = self._digest(password)
        if user := self._known(name, digest):
            return user
        # Shielded, so that a client that gives up still leaves the answer for its next try.
        await asyncio.shield(self._attempt(name, password, digest))
        if user := self._known(name, digest):
            return user
        raise NotAllowed("the user name or password is wrong; check both")

    def _account_for(self, entry: schema.User) -> _Account:
        user = User(entry.name, frozenset(entry.groups))
        if entry.password_hash is None:
            digest = None if entry.password is None else self._digest(entry.password)
            return _Account(user, None, digest)
        account = self._accounts.get(entry.name)
        if account is None or account.password_hash != entry.password_hash:
            return _Account(user, entry.password_hash, None)
        account.user = user
        return account

    def _digest(self, password: str) -> bytes:
        return hmac.digest(self._key, _encoded(password), "sha256")

    def _known(self, name: str, digest: bytes) -> User | None:
        account = self._accounts.get(name)
        if account and account.digest and hmac.compare_digest(account.digest, digest):
            return account.user
        return None

    def _attempt(self, name: str, password: str, digest: bytes) -> "asyncio.Task[None]":
        """Equal attempts share one task. Counted by name, a flood on one holds up no other."""
        attempts = self._attempts.setdefault(name, {})
        if digest not in attempts:
            if len(attempts) >= MAX_ATTEMPTS_PER_NAME:
                # Not `NotAllowed`: this password may be right, and clients give up on that.
                raise NoRoom("too many wrong logins under this name; try again shortly")
            attempts[digest] = asyncio.create_task(self._judge(name, password, digest))
        return attempts[digest]

    async def _judge(self, name: str, password: str, digest: bytes) -> None:
        clock = asyncio.get_running_loop().time
        refuse_at = clock() + REFUSAL_SECONDS
        account = self._accounts.get(name)
        try:
            if account and account.password_hash and account.digest is None:
                async with self._threads:
                    if await asyncio.to_thread(_verify, account.password_hash, password):
                        account.digest = digest
                        return
            await asyncio.sleep(refuse_at - clock())
        finally:
            del self._attempts[name][digest]
            if not self._attempts[name]:
                del self._attempts[name]


def _verify(password_hash: str, password: str) -> bool:
    if found := ARTEMIS_HASH.fullmatch(password_hash):
        return matches_artemis_hash(found, _encoded(password))
    try:
        return _HASHER.verify(_encoded(password_hash), _encoded(password))
    except (VerificationError, InvalidHashError):
        return False


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
