"""Qpid Proton against a broker where `app` may use only queues under `orders`."""

from harness import main
from messaging import bodies, connect, fill, refusal
from proton import ConnectionException, Delivery, Message, SSLDomain

FORBIDDEN = "amqp:unauthorized-access"


def log_in(url, password="secret"):
    return connect(url, user="app", password=password, allow_insecure_mechs=True)


def case_a_wrong_login_is_refused(url):
    attempts = [
        lambda: log_in(url, "wrong"),
        lambda: connect(url, allowed_mechs="ANONYMOUS"),
        lambda: connect(url, sasl_enabled=False).create_sender("orders.a"),
    ]
    for attempt in attempts:
        try:
            attempt()
        except ConnectionException as error:
            assert FORBIDDEN in str(error), error
        else:
            raise AssertionError("it was let in")


def case_a_forbidden_destination_is_refused(url):
    connection = log_in(url)
    for address in ("payroll", "orders.b,payroll", "topic://orders.b"):
        assert refusal(lambda to=address: connection.create_sender(to)) == FORBIDDEN
    for address in ("payroll", "orders.b,payroll", ">"):
        assert refusal(lambda to=address: connection.create_receiver(to)) == FORBIDDEN
    sent = connection.create_sender(None).send(Message(address="orders.b,payroll"), error_states=[])
    assert (sent.remote_state, sent.remote.condition.name) == (Delivery.REJECTED, FORBIDDEN)
    fill(connection, "orders.b", "allowed")
    assert bodies(connection.create_receiver("orders.b"), 1) == ["allowed"]


def over_tls(url, authority):
    """Proton sends a password unasked only over TLS."""
    domain = SSLDomain(SSLDomain.MODE_CLIENT)
    domain.set_trusted_ca_db(authority)
    domain.set_peer_authentication(SSLDomain.VERIFY_PEER_NAME)
    connection = connect(url, ssl_domain=domain, user="app", password="secret")
    sent = ["small", "large" * 200_000]
    fill(connection, "orders.tls", *sent)
    assert bodies(connection.create_receiver("orders.tls"), 2) == sent
    connection.close()


if __name__ == "__main__":
    main(globals() | {"case_over_tls": over_tls})
