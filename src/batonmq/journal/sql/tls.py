"""TLS towards a database or etcd."""

import ssl

from batonmq.config.store_urls import TlsOptions
from batonmq.journal.base import StoreError


def client_context(options: TlsOptions) -> ssl.SSLContext:
    """Reads the files each time, so that renewed certificates need no restart."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = options.mode == "verify-full"
    file = options.ca
    try:
        if options.mode not in ("verify-ca", "verify-full"):
            context.verify_mode = ssl.CERT_NONE
        elif options.ca in (None, "system"):
            context.load_default_certs()
        else:
            context.load_verify_locations(options.ca)
        if options.cert:
            file = f"{options.cert} and its key"
            # Without a password, OpenSSL would prompt for one on the terminal.
            context.load_cert_chain(options.cert, options.key, options.key_password or "")
    except OSError as error:
        raise StoreError(
            f"cannot load {file} ({error.strerror or error}); the URL must name readable PEM files"
        ) from None
    return context


def untrusted(error: ssl.SSLCertVerificationError) -> StoreError:
    return StoreError(
        f"the server's certificate is not trusted ({error.verify_message}); "
        "give its authority as sslrootcert, and connect by a name that it carries"
    )
