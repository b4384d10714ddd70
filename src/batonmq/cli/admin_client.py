"""Calls to a broker's admin port."""

import base64
import http.client
import json
import ssl
from dataclasses import dataclass, field
from typing import Any, Final
from urllib.parse import urlencode

from batonmq.model.errors import BatonError, quoted
from batonmq.model.uri import parse_address

MAX_REPLY_SIZE: Final = 64 * 1024 * 1024
_PAGE: Final = 1000


class AdminUnreachable(BatonError):
    pass


@dataclass(frozen=True)
class AdminClient:
    address: str  # host:port, or https://host:port.
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None

    def call(
        self, method: str, path: str, timeout: float = 10, given: object = None
    ) -> dict[str, Any]:
        """The JSON that the broker answers with. A refusal is raised in the broker's words."""
        code, body = self.request(method, path, timeout, given)
        try:
            reply = json.loads(body)
        except (ValueError, RecursionError):
            reply = None
        if code == 401:
            raise BatonError(
                f"{self.address} wants the login of a member of the group admins; "
                "check --user and --password"
            )
        if not isinstance(reply, dict):
            raise BatonError(
                f"{self.address} answered HTTP {code} with {quoted(body.decode(errors='replace'))};"
                " check that it is a batonmq admin port"
            )
        if code >= 300:
            raise BatonError(reply.get("error", f"{self.address} answered HTTP {code}"))
        return reply

    def list_all(self, what: str, **query: str) -> list[dict[str, Any]]:
        """Every page of one of the API's lists."""
        rows, offset = [], 0
        while offset is not None:
            paging = urlencode({**query, "offset": offset, "limit": _PAGE})
            page = self.call("GET", f"/api/v1/{what}?{paging}", 60)
            rows += page["items"]
            offset = page["next_offset"]
        return rows

    def request(
        self, method: str, path: str, timeout: float = 10, given: object = None
    ) -> tuple[int, bytes]:
        """The status code and the body. No proxy is used and no redirect followed."""
        uri = parse_address(self.address)
        connection = (
            http.client.HTTPSConnection(uri.host, uri.port, timeout=timeout, context=self.tls)
            if self.tls or uri.scheme == "https"
            else http.client.HTTPConnection(uri.host, uri.port, timeout=timeout)
        )
        headers = {"Content-Type": "application/json"}
        if self.user is not None:
            login = f"{self.user}:{self.password or ''}".encode(errors="surrogateescape")
            headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        body = json.dumps(given or {}).encode() if method == "POST" else None
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.read(MAX_REPLY_SIZE)
        except ssl.SSLCertVerificationError as error:
            raise BatonError(
                f"the certificate of {uri.address} is not trusted ({error.verify_message}); "
                "name its authority with --ca"
            ) from None
        except (OSError, http.client.HTTPException) as error:
            cause = quoted(getattr(error, "strerror", None) or error)
            raise AdminUnreachable(
                f"no answer from the admin port {uri.address} ({cause}); "
                "check that the broker runs, and that --admin matches its `admin` setting"
            ) from None
        finally:
            connection.close()
