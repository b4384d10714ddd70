"""Features in combination across bridges, on bare cores."""

import pytest

from batonmq.config.schema import Acl, Forward
from batonmq.core.access import Access, User
from batonmq.core.consumer import ConsumerOptions
from batonmq.model.destination import parse_destination
from batonmq.protocols.mqtt.topics import destination_of
from tests.support.core import message
from tests.support.linked import Linked

SPOKE = User("spoke", frozenset({"spokes", "bridges"}))
ONLY_PUBLIC = (
    Acl("queue://>,topic://>", read=("anonymous",), write=("anonymous",)),
    Acl("queue://public.>,topic://public.>", read=("spokes",)),
)


def pair(**settings):
    net = Linked("ab", **settings)
    net.bridge(*net.sites)
    return net, *net.sites


def hub():
    net = Linked("hab")
    centre, *spokes = net.sites
    return net, [net.bridge(spoke, centre) for spoke in spokes]


def test_an_mqtt_topic_that_ends_in_a_space_crosses_like_any_other():
    net, a, b = pair()
    topic, got = destination_of("room/1 "), []
    b.client().session.subscribe(topic, lambda _, m: got.append(m), ConsumerOptions()).grant(9)
    net.settle()
    sent = message("unused", "x", reply_to=topic)
    sent.destination = topic
    a.client().session.send(sent, lambda *_: None)
    net.settle()
    assert [(each.destination, each.reply_to) for each in got] == [(topic, topic)]


def test_a_message_group_waits_for_its_remote_owner_to_have_room():
    net, _ = hub()
    centre, a, b = net.sites
    owner = a.client().subscribe("q", credit=1)
    centre.client().send("q", "0", group="g")
    net.settle()
    other = b.client().subscribe("q")
    net.settle()
    texts = [str(number) for number in range(1, 50)]
    centre.client().send("q", *texts, group="g")
    centre.client().send("q", "free", group="h")
    net.settle()
    assert (owner.texts, other.texts) == (["0"], ["free"])
    assert a.held()["queue://q"] <= 2
    owner.consumer.grant(100)
    net.settle()
    assert owner.texts == ["0", *texts]


def test_what_waits_for_a_remote_owner_moves_on_in_order_when_it_leaves():
    net, (to_owner, _) = hub()
    centre, a, b = net.sites
    a.client().subscribe("q", credit=1)
    centre.client().send("q", *"01", group="g")
    net.settle()
    other = b.client().subscribe("q")
    net.settle()
    centre.client().send("q", *"23456", group="g")
    net.settle()
    net.cut(to_owner)
    net.settle()
    assert other.texts[-5:] == list("23456")
    assert centre.held() == {}


def test_a_closed_message_group_may_go_to_another_remote_group():
    net, _ = hub()
    centre, a, b = net.sites
    inboxes = [site.client().subscribe("q") for site in (a, b)]
    net.settle()
    for text in "wxyz":
        centre.client().send("q", text, group="g", group_sequence=-1)
        net.settle()
    assert [len(inbox) for inbox in inboxes] == [2, 2]


def test_nothing_piles_up_for_a_bridge_that_may_not_read_it():
    net = Linked("oha", acl=ONLY_PUBLIC)
    origin, centre, spoke = net.sites
    net.bridge(origin, centre, duplex=False)
    bridge = net.bridge(spoke, centre, user=SPOKE)
    inbox = spoke.client("c").subscribe("topic://>", durable_name="s")
    spoke.client().subscribe("Consumer.a.VirtualTopic.secret")
    net.settle()
    for topic in ("public.news", "secret", "VirtualTopic.secret"):
        centre.client().send(f"topic://{topic}", topic)
    origin.client().send("topic://secret", "from afar")
    net.settle()
    assert (inbox.texts, centre.held(), origin.held()) == (["public.news"], {}, {})
    net.cut(bridge)
    net.settle()
    centre.client().send("topic://secret", "x")
    centre.client().send("topic://public.news", "x")
    assert centre.held() == {"bridge://a/topic://public.news": 1}


def test_a_bridge_stops_reading_as_soon_as_it_loses_the_right():
    net = Linked("ha", acl=ONLY_PUBLIC)
    centre, spoke = net.sites
    net.bridge(spoke, centre, user=SPOKE)
    inbox = spoke.client().subscribe("public.q")
    centre.client().send("public.q", "before")
    net.settle()
    centre.broker.change_rights(Access(ONLY_PUBLIC[:1]), lambda user: user)
    centre.client().send("public.q", "after")
    net.settle()
    assert inbox.texts == ["before"]


def test_a_bridge_cannot_write_to_a_forbidden_queue_by_way_of_its_virtual_topic():
    net = Linked("ha", acl=(ONLY_PUBLIC[0], Acl("topic://>", write=("spokes",))))
    centre, spoke = net.sites
    queue = "queue://Consumer.a.VirtualTopic.t"
    net.bridge(spoke, centre, user=SPOKE, exclude=(queue,), always=("topic://>",))
    inbox = centre.client().subscribe(queue)
    spoke.client().send("topic://VirtualTopic.t", "x")
    net.settle()
    assert (inbox.texts, sum(spoke.held().values())) == ([], 1)


def test_a_temporary_queue_leaves_nothing_behind_in_other_groups():
    net, a, b = pair()
    requester = a.client()
    requester.session.create(parse_destination("temp-queue://t"))
    inbox = requester.subscribe("temp-queue://t")
    net.settle()
    b.client().send("temp-queue://t", "reply")
    net.settle()
    requester.session.close()
    net.settle()
    assert inbox.texts == ["reply"]
    assert not b.broker.destinations.queues
    assert not any(end.link.inflows for end in net.ends)


@pytest.mark.parametrize("source", ["queue://in", "topic://in"])
@pytest.mark.parametrize("keep", [False, True])
def test_a_message_is_forwarded_once_however_far_its_copies_travel(source, keep):
    rules = Forward(source, ("near", "far"), keep), Forward("far", ("again",))
    net, a, b = pair(forward=rules)
    inboxes = a.client().subscribe("near"), b.client().subscribe("far")
    kept = b.client().subscribe(source)
    net.settle()
    a.client().send(source, "x")
    net.settle()
    assert [inbox.texts for inbox in (*inboxes, kept)] == [["x"], ["x"], ["x"] * keep]
    assert inboxes[1][0][1].destination == "queue://far"
    for inbox in (*inboxes, kept):
        inbox.consumer.acknowledge(inbox.deliveries)
    net.settle()
    assert (a.held(), b.held()) == ({}, {})
