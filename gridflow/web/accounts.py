"""Users, their passwords, and the tokens that stand for a sign-in or serve the API."""

from __future__ import annotations

import hashlib
import secrets
import sqlite3
import threading
import time
from functools import cached_property

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from gridflow.remote.database import Database
from gridflow.web.refusals import Conflict, Invalid, NotFound, NotSignedIn, TooManyAttempts
from gridflow.web.schemas import NewUser, Token, User

SESSION_SECONDS = 14 * 86400
SHORTEST_PASSWORD = 10
ATTEMPTS_PER_NAME = 5
ATTEMPTS_PER_ADDRESS = 50
ATTEMPT_SECONDS = 15 * 60


class FailedSignIns:
    """Recent sign-ins that did not succeed. They count per address, so that nobody can lock a colleague out."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: list[tuple[float, str, str]] = []

    def begin(self, address: str, name: str) -> None:
        """An attempt counts before its password is checked, or many at once would all get through."""
        with self._lock:
            self._recent = [item for item in self._recent if time.monotonic() - item[0] < ATTEMPT_SECONDS]
            names = [tried for _, source, tried in self._recent if source == address]
            if len(names) >= ATTEMPTS_PER_ADDRESS or names.count(name.lower()) >= ATTEMPTS_PER_NAME:
                raise TooManyAttempts(f"Too many wrong passwords. Try again in {ATTEMPT_SECONDS // 60} minutes.")
            self._recent.append((time.monotonic(), address, name.lower()))

    def succeed(self, address: str, name: str) -> None:
        with self._lock:
            self._recent = [item for item in self._recent if item[1:] != (address, name.lower())]


class Accounts:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._hasher = PasswordHasher()
        # Each argon2 check takes 64 MiB.
        self._hashing = threading.Semaphore(2)
        self._failed_sign_ins = FailedSignIns()

    def users(self) -> list[User]:
        return [User(**row) for row in self._database.rows("SELECT id, name, admin FROM users ORDER BY name")]

    def named(self, name: str) -> User:
        for row in self._database.rows("SELECT id, name, admin FROM users WHERE name = ?", name):
            return User(**row)
        raise NotFound(f"There is no user {name[:64]!r}.")

    def add(self, new: NewUser) -> User:
        try:
            self._database.change(
                "INSERT INTO users (name, password, admin) VALUES (?, ?, ?)",
                new.name,
                self._hash(new.password),
                new.admin,
            )
        except sqlite3.IntegrityError:
            raise Conflict(f"There is already a user {new.name!r}.") from None
        return self.named(new.name)

    def remove(self, user: User) -> None:
        with self._database.transaction() as database:
            if user.admin and not database.execute("SELECT 1 FROM users WHERE admin AND id != ?", [user.id]).fetchall():
                raise Conflict(f"{user.name} is the only admin; add another first.")
            database.execute("DELETE FROM users WHERE id = ?", [user.id])
            database.execute("DELETE FROM tokens WHERE user_id = ?", [user.id])

    def set_password(self, user: User, password: str) -> None:
        """Signs the user out everywhere. API tokens stay."""
        self._database.change("UPDATE users SET password = ? WHERE id = ?", self._hash(password), user.id)
        self._database.change("DELETE FROM tokens WHERE user_id = ? AND name IS NULL", user.id)

    def check_password(self, name: str, password: str, address: str) -> User:
        self._failed_sign_ins.begin(address, name)
        rows = self._database.rows("SELECT password FROM users WHERE name = ?", name)
        try:
            with self._hashing:
                self._hasher.verify(rows[0]["password"] if rows else self._decoy, password)
        except VerificationError:
            raise NotSignedIn("Wrong name or password.") from None
        self._failed_sign_ins.succeed(address, name)
        return self.named(name)

    def issue(self, user: User, name: str | None = None) -> Token:
        """An API token, or without a name the token of a browser's sign-in, which expires."""
        secret, now = f"gf_{secrets.token_urlsafe(32)}", time.time()
        with self._database.transaction() as database:
            database.execute("DELETE FROM tokens WHERE expires < ?", [now])
            added = database.execute(
                "INSERT INTO tokens (user_id, digest, name, created, expires) VALUES (?, ?, ?, ?, ?)",
                [user.id, _digest(secret), name, now, None if name else now + SESSION_SECONDS],
            )
        return Token(id=added.lastrowid or 0, name=name or "", created=now, token=secret)

    def holder(self, secret: str) -> User | None:
        rows = self._database.rows(
            "SELECT users.id, users.name, admin FROM tokens JOIN users ON users.id = user_id"
            " WHERE digest = ? AND (expires IS NULL OR expires > ?)",
            *(_digest(secret), time.time()),
        )
        return User(**rows[0]) if rows else None

    def tokens(self, user: User) -> list[Token]:
        query = "SELECT id, name, created FROM tokens WHERE user_id = ? AND name IS NOT NULL ORDER BY id"
        return [Token(**row) for row in self._database.rows(query, user.id)]

    def revoke(self, user: User, token_id: int) -> None:
        if not self._database.change("DELETE FROM tokens WHERE id = ? AND user_id = ?", token_id, user.id):
            raise NotFound("You have no such token.")

    def sign_out(self, secret: str) -> None:
        self._database.change("DELETE FROM tokens WHERE digest = ? AND name IS NULL", _digest(secret))

    def _hash(self, password: str) -> str:
        if len(password) < SHORTEST_PASSWORD:
            raise Invalid(f"Use a password of at least {SHORTEST_PASSWORD} characters.")
        with self._hashing:
            return self._hasher.hash(password)

    @cached_property
    def _decoy(self) -> str:
        """Checked in place of an unknown user's password, so that the delay does not tell which names exist."""
        return self._hasher.hash(secrets.token_hex())


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
