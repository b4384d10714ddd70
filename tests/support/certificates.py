"""A throwaway certificate authority, and the PEM files that a broker and its clients need."""

import ssl
from pathlib import Path

import trustme


class Authority:
    """`settings` is a broker's `[tls]` table. A second one in the same directory replaces it."""

    def __init__(self, directory, names=("127.0.0.1", "localhost")):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self._ca = trustme.CA()
        server, client = self._ca.issue_cert(*names), self._ca.issue_cert("client.test")
        self.ca = self._write("ca.pem", self._ca.cert_pem)
        self.cert = self._write("broker.pem", server.cert_chain_pems[0])
        self.key = self._write("broker.key", server.private_key_pem)
        self._client = client
        self.settings = {"cert": self.cert, "key": self.key, "ca": self.ca}

    def _write(self, name, blob):
        blob.write_to_path(self.directory / name)
        return str(self.directory / name)

    def context(self, identity=None):
        """Trusts only this authority, and shows the client certificate of `identity`, if any."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._ca.configure_trust(context)
        if identity:
            identity._client.configure_cert(context)
        return context
