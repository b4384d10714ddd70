"""The forms that a `password_hash` may take."""

import hashlib
import hmac
import re
from typing import Final

ARGON2_HASH: Final = re.compile(
    r"\$argon2(id|i|d)\$(v=\d+\$)?m=\d+,t=\d+,p=\d+(\$[A-Za-z0-9+/]+){2}"
)
# Rounds, salt and PBKDF2-HMAC-SHA1 digest, as in artemis-users.properties.
ARTEMIS_HASH: Final = re.compile(
    r"ENC\(([1-9][0-9]{0,5}):((?:[0-9A-Fa-f]{2}){1,128}):((?:[0-9A-Fa-f]{2}){16,128})\)"
)


def matches_artemis_hash(found: re.Match[str], password: bytes) -> bool:
    salt, digest = bytes.fromhex(found[2]), bytes.fromhex(found[3])
    derived = hashlib.pbkdf2_hmac("sha1", password, salt, int(found[1]), len(digest))
    return hmac.compare_digest(derived, digest)
