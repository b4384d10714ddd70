import java.util.*;
import javax.jms.*;
import javax.jms.Message;
import javax.jms.Queue;
import javax.transaction.xa.*;
import org.apache.activemq.*;
import org.apache.activemq.command.*;

/** Where batonmq promises more than ActiveMQ does. */
public class Improvements extends Cases {
    Improvements(String url) { super(url); }

    public void selectorsAndBrowsersReachTheEndOfALongQueue() throws Exception {
        sendMany(queue, 20_000);
        send(queue, with("needle", "n", 1));
        same("needle", browse("n = 1"));
        same(20_001, contents(queue).size());
        same("needle", text(session(AUTO, "jms.prefetchPolicy.all=0").createConsumer(queue, "n = 1").receiveNoWait()));
        send(queue, with("another", "n", 2));
        expect(session().createConsumer(queue, "n = 2"), "another");
    }

    public void messageThatKeepsCrashingItsConsumerIsDeadLettered() throws Exception {
        send(queue, with("fatal", "tag", name));
        for (int attempt = 1; attempt <= 7; attempt++) {
            Session session = session(CLIENT);
            same(attempt, deliveryCount(take(session.createConsumer(queue))));
            crash(connectionOf(session));
        }
        check(deadLetter().propertyExists("dlqDeliveryFailureCause"), "the cause is recorded");
        holds(queue);
    }

    public void emojiSurviveBetweenProtocols() throws Exception {
        Stomp stomp = new Stomp();
        stomp.write("SUBSCRIBE\nid:1\ndestination:/queue/" + name + ".🚚\n\n");
        Message out = with("a🚚", "p", "b🚚");
        out.setJMSCorrelationID("c🚚");
        session(AUTO, "jms.useCompression=true").createProducer(queue("🚚")).send(out);
        Map<String, String> frame = stomp.read("MESSAGE");
        same(List.of("a🚚", "b🚚", "c🚚"), List.of(frame.get(Stomp.BODY), frame.get("p"), frame.get("correlation-id")));
        stomp.write("SEND\ndestination:/queue/" + name + "\np:b🚚\ncorrelation-id:c🚚\n\na🚚");
        Message in = take(session().createConsumer(queue, "p = 'b🚚'"));
        same(List.of("a🚚", "b🚚", "c🚚"), List.of(text(in), in.getStringProperty("p"), in.getJMSCorrelationID()));
    }

    public void halfAnEmojiHarmsNothing() throws Exception {
        Message in = roundTrip(with("a\ud83d", "p", "b\ud83d", "whole", "🚚"));
        same(List.of("a\ud83d", "b\ufffd", "🚚"), List.of(text(in), in.getStringProperty("p"), in.getStringProperty("whole")));
    }

    public void mapReachesStompAsJsonAndADamagedBodyIsDeadLettered() throws Exception {
        ActiveMQTextMessage damaged = new ActiveMQTextMessage();
        damaged.setStringProperty("tag", name);
        damaged.setContent(new org.apache.activemq.util.ByteSequence(new byte[] {0, 0, 0, 9}));
        session().createProducer(queue).send(damaged, DeliveryMode.NON_PERSISTENT, 4, 0);
        MapMessage map = session().createMapMessage();
        map.setString("k", "🚚");
        send(queue, map);
        Stomp stomp = new Stomp();
        stomp.write("SUBSCRIBE\nid:1\ndestination:/queue/" + name + "\n\n");
        same("{\"k\":\"🚚\"}", stomp.read("MESSAGE").get(Stomp.BODY));
        check(deadLetter().getStringProperty("dlqDeliveryFailureCause").contains("shorter"), "the cause");
    }

    public void headerTooLongForOpenWireBecomesAProperty() throws Exception {
        String id = "c".repeat(70_000);
        new Stomp().write("SEND\ndestination:/queue/" + name + "\ncorrelation-id:" + id + "\n\nx");
        same(id, expect(consumer(queue), "x").get(0).getStringProperty("correlation-id"));
    }

    public void messageOverTheClientsFrameLimitIsDeadLettered() throws Exception {
        send(queue, with("x".repeat(200_000), "tag", name));
        send(queue, "small");
        expect(session(AUTO, "wireFormat.maxFrameSize=100000").createConsumer(queue), "small");
        check(deadLetter().getStringProperty("dlqDeliveryFailureCause").contains("maxFrameSize"), "the cause");
    }

    public void badRequestsRaiseWhatApplicationsCatch() throws Exception {
        Session session = session();
        raises(InvalidSelectorException.class, () -> session.createConsumer(queue, "XPATH '//a'"));
        raises(InvalidDestinationException.class, () -> session.createConsumer(queue("a\u0001b")));
        raises(InvalidDestinationException.class, () -> send(queue("x".repeat(2000)), "x"));
        raises(InvalidDestinationException.class, () -> session(AUTO).createConsumer(new ActiveMQTempQueue("gone:1")));
        same("still works", text(roundTrip(with("still works"))));
    }

    public void refusedSendFailsItsWholeTransaction() throws Exception {
        Session session = session(TRANSACTED);
        connectionOf(session).setExceptionListener(null);
        MessageProducer producer = session.createProducer(null);
        producer.send(queue, with("first half"));
        producer.send(queue("x".repeat(2000)), with("second half")); // asynchronous, so it cannot throw
        raises(TransactionRolledBackException.class, session::commit);
        producer.send(queue, with("next"));
        session.commit();
        holds(queue, "next");
    }

    public void clientSidePriorityNeverAcknowledgesAnUnseenMessage() throws Exception {
        Session session = session(CLIENT, "jms.messagePrioritySupported=true");
        ActiveMQMessageConsumer consumer = (ActiveMQMessageConsumer) session.createConsumer(queue);
        int sent = 0;
        for (int priority : new int[] {9, 0, 8}) {
            session().createProducer(queue).send(with("" + priority), DeliveryMode.PERSISTENT, priority, 0);
            eventually(++sent, consumer::getMessageSize);
        }
        expect(consumer, "9", "8").get(1).acknowledge(); // names a range that includes "0"
        finish(session);
        holds(queue, "0");
    }

    public void duplicateIdIsStoredOnce() throws Exception {
        for (int i = 0; i < 2; i++) send(queue, with("" + i, "_AMQ_DUPL_ID", name));
        holds(queue, "0");
    }

    public void oneConsumerOfTwoQueuesAcknowledgesEachCopy() throws Exception {
        Queue both = new ActiveMQQueue(name + ".a," + name + ".b");
        Session session = session(ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE);
        MessageConsumer consumer = session.createConsumer(both);
        send(both, "x");
        List<Message> copies = expect(consumer, "x", "x");
        copies.get(1).acknowledge();
        finish(session);
        holds((Queue) copies.get(0).getJMSDestination(), "x");
        holds((Queue) copies.get(1).getJMSDestination());
    }

    public void emptyXaBranchIsReadOnly() throws Exception {
        XAResource resource = xaSession().getXAResource();
        resource.start(xid(0), XAResource.TMNOFLAGS);
        resource.end(xid(0), XAResource.TMSUCCESS);
        same(XAResource.XA_RDONLY, resource.prepare(xid(0)));
        same(XAException.XAER_NOTA, raises(XAException.class, () -> resource.prepare(xid(1))).errorCode);
    }

    public void reusedXidLosesNothing() throws Exception {
        XASession session = xaSession();
        for (String text : numbers(3)) {
            session.getXAResource().start(xid(0), XAResource.TMNOFLAGS);
            send(session, queue, text);
            session.getXAResource().end(xid(0), XAResource.TMSUCCESS);
            if (text.equals("2")) session.getXAResource().prepare(xid(0));
            session.getXAResource().commit(xid(0), !text.equals("2"));
        }
        holds(queue, numbers(3));
    }

    public void retriesInTheClientCountWhenItsConsumerCloses() throws Exception {
        send(queue, "x");
        Session session = session(TRANSACTED, FAST_RETRY);
        MessageConsumer consumer = session.createConsumer(queue);
        for (int attempt = 1; attempt <= 3; attempt++) {
            take(consumer);
            session.rollback();
        }
        finish(session);
        same(3, deliveryCount(take(consumer(queue)))); // this client does not report its first retry
    }
}
