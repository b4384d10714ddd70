import java.util.*;
import java.util.concurrent.*;
import javax.jms.*;
import javax.jms.Message;
import javax.jms.Queue;
import javax.transaction.xa.*;
import org.apache.activemq.*;
import org.apache.activemq.advisory.*;
import org.apache.activemq.command.*;

/** Features used together. These cases pass on ActiveMQ too: run them with COMPAT_* set. */
public class Combinations extends Cases {
    Combinations(String url) { super(url); }

    public void everyWireVersionInEveryEncoding() throws Exception {
        for (int version = 9; version <= 12; version++) {
            for (int options = 0; options < 4; options++) {
                Session session = session(TRANSACTED, FAST_RETRY, "wireFormat.version=" + version,
                    "wireFormat.tightEncodingEnabled=" + (options % 2 == 0), "wireFormat.cacheEnabled=" + (options < 2),
                    "wireFormat.stackTraceEnabled=" + (version % 2 == 0), "jms.redeliveryPolicy.maximumRedeliveries=0");
                Message out = with("né", "JMSXGroupID", "g", "tag", name);
                session.createProducer(queue).send(out);
                session.commit();
                same(out.getJMSMessageID(), take(session.createConsumer(queue, "tag IS NOT NULL")).getJMSMessageID());
                session.rollback(); // sends a poison ack, which carries an exception
                raises(InvalidDestinationException.class, () -> session.unsubscribe(name));
                finish(session);
            }
        }
        MessageConsumer dead = session().createConsumer(new ActiveMQQueue("ActiveMQ.DLQ"), "tag = '" + name + "'");
        for (int i = 0; i < 16; i++) expect(dead, "né");
    }

    public void durableWildcardWithSelectorInTransactions() throws Exception {
        Topic all = new ActiveMQTopic(name + ".>");
        Session session = session(TRANSACTED, FAST_RETRY, "jms.clientID=" + name);
        session.createDurableSubscriber(all, "d", "n > 1", false).close();
        settle(session);
        for (int n = 0; n < 4; n++) send(new ActiveMQTopic(name + ".t"), with("" + n, "n", n));
        MessageConsumer consumer = session.createDurableSubscriber(all, "d", "n > 1", false);
        expect(consumer, "2");
        session.rollback();
        expect(consumer, "2", "3");
        session.commit();
        consumer.close();
        quiet(session.createDurableSubscriber(all, "d", "n > 1", false));
    }

    public void changingADurablesSelectorEmptiesIt() throws Exception {
        Session session = session(AUTO, "jms.clientID=" + name);
        session.createDurableSubscriber(topic, "d", "n = 1", false).close();
        send(session, topic, "no match");
        send(topic, with("old", "n", 1));
        MessageConsumer consumer = session.createDurableSubscriber(topic, "d", "n > 0", false);
        send(topic, with("new", "n", 1));
        expect(consumer, "new");
    }

    public void virtualTopicWithSelectorsGroupsAndTransactions() throws Exception {
        Queue billing = new ActiveMQQueue("Consumer.billing.VirtualTopic." + name);
        MessageConsumer large = session(AUTO).createConsumer(billing, "n >= 10");
        Session session = session(TRANSACTED);
        MessageProducer producer = session.createProducer(new ActiveMQTopic("VirtualTopic." + name));
        producer.send(with("rolled back", "n", 50));
        session.rollback();
        producer.send(with("small", "n", 1));
        producer.send(with("large", "n", 10, "JMSXGroupID", "g"));
        session.commit();
        expect(large, "large");
        holds(billing, "small");
    }

    public void pullWithSelectorInATransaction() throws Exception {
        Session session = session(TRANSACTED, FAST_RETRY, "jms.prefetchPolicy.all=0");
        MessageConsumer consumer = session.createConsumer(queue, "n = 1");
        send(queue, with("other", "n", 0));
        same(null, consumer.receiveNoWait());
        send(queue, with("a", "n", 1));
        send(queue, with("b", "n", 1));
        expect(consumer, "a", "b");
        session.rollback();
        expect(consumer, "a", "b");
        session.commit();
        same(null, consumer.receive(100));
        send(queue, with("after the pull ended", "n", 1));
        holds(queue, "other", "after the pull ended");
    }

    public void receiveNoWaitFindsWhatIsThere() throws Exception {
        send(queue, numbers(20));
        MessageConsumer consumer = session(AUTO, "jms.prefetchPolicy.all=0").createConsumer(queue);
        for (String wanted : numbers(20)) same(wanted, text(consumer.receiveNoWait()));
        same(null, consumer.receiveNoWait());
    }

    public void clientAcknowledgeBeyondThePrefetch() throws Exception {
        send(queue, numbers(30));
        Session session = session(CLIENT, FAST_RETRY, "jms.prefetchPolicy.all=2");
        MessageConsumer consumer = session.createConsumer(queue);
        expect(consumer, numbers(20));
        session.recover();
        expect(consumer, numbers(30)).get(0).acknowledge();
        finish(session);
        holds(queue);
    }

    public void consumerClosedBeforeItsTransactionCommits() throws Exception {
        send(queue, "a", "b");
        Session session = session(TRANSACTED);
        MessageConsumer consumer = session.createConsumer(queue);
        expect(consumer, "a");
        consumer.close();
        session.commit();
        holds(queue, "b");
    }

    public void individualAcksInTransactionsWithNonBlockingRedelivery() throws Exception {
        send(queue, "a", "b");
        Session session = session(TRANSACTED, "jms.transactedIndividualAck=true", "jms.nonBlockingRedelivery=true");
        MessageConsumer consumer = session.createConsumer(queue);
        expect(consumer, "a");
        session.rollback();
        expect(consumer, "b", "a");
        session.commit();
        finish(session);
        holds(queue);
    }

    /** As a Spring listener container without caching does. */
    public void eachRollbackWithANewConsumerCountsOneDelivery() throws Exception {
        send(queue, with("x", "tag", name));
        for (int attempt = 1; attempt <= 7; attempt++) {
            Session session = session(TRANSACTED);
            same(attempt, deliveryCount(take(session.createConsumer(queue))));
            session.rollback();
            finish(session);
        }
        same("x", text(deadLetter()));
    }

    /** As a resource adapter does: one consumer, whose messages sessions acknowledge out of order. */
    public void connectionConsumerFeedsAPoolOfSessions() throws Exception {
        ActiveMQConnection connection = connect();
        Set<String> received = ConcurrentHashMap.newKeySet();
        BlockingQueue<ServerSession> idle = new LinkedBlockingQueue<>();
        for (int i = 0; i < 3; i++) {
            Session session = connection.createSession(false, AUTO);
            session.setMessageListener(message -> received.add(message.toString()));
            idle.add(new ServerSession() {
                public Session getSession() { return session; }
                public void start() { new Thread(() -> { session.run(); idle.add(this); }).start(); }
            });
        }
        connection.createConnectionConsumer(queue, null, () -> {
            try { return idle.take(); } catch (InterruptedException e) { throw new JMSException("interrupted"); }
        }, 5);
        sendMany(queue, 200);
        eventually(List.of(200, 3), () -> List.of(received.size(), idle.size()));
        connection.close();
        holds(queue);
    }

    public void expiryInTheClientsBufferIsDeadLettered() throws Exception {
        Session session = session(AUTO);
        MessageConsumer consumer = session.createConsumer(queue);
        session().createProducer(queue).send(with("stale", "tag", name), DeliveryMode.PERSISTENT, 4, 500);
        send(queue, "fresh");
        Thread.sleep(600);
        expect(consumer, "fresh");
        same("stale", text(deadLetter()));
    }

    public void scheduleStartsAtCommitAndRepeats() throws Exception {
        MessageConsumer consumer = consumer(queue);
        Session session = session(TRANSACTED);
        MessageProducer producer = session.createProducer(queue);
        producer.send(with("rolled back", "AMQ_SCHEDULED_DELAY", 10L));
        session.rollback();
        producer.send(with("x", "AMQ_SCHEDULED_DELAY", 100L, "AMQ_SCHEDULED_PERIOD", 100L, "AMQ_SCHEDULED_REPEAT", 2));
        session.commit();
        Set<String> ids = new HashSet<>();
        for (Message each : expect(consumer, "x", "x", "x")) ids.add(each.getJMSMessageID());
        same(3, ids.size());
        quiet(consumer);
    }

    public void closedGroupMayMove() throws Exception {
        MessageConsumer one = consumer(queue);
        send(queue, with("a", "JMSXGroupID", "g"));
        expect(one, "a");
        MessageConsumer two = consumer(new ActiveMQQueue(name + "?consumer.priority=5"));
        send(queue, with("b", "JMSXGroupID", "g", "JMSXGroupSeq", -1));
        expect(one, "b");
        send(queue, with("c", "JMSXGroupID", "g"));
        expect(two, "c");
    }

    public void xaBranchesOfOneProducerCommitOutOfOrder() throws Exception {
        XASession session = xaSession();
        XAResource resource = session.getXAResource();
        MessageProducer producer = session.createProducer(queue);
        for (int branch = 0; branch < 2; branch++) {
            resource.start(xid(branch), XAResource.TMNOFLAGS);
            producer.send(session.createTextMessage("" + branch));
            resource.end(xid(branch), XAResource.TMSUCCESS);
        }
        resource.commit(xid(1), true);
        resource.prepare(xid(0));
        resource.commit(xid(0), false);
        same(Set.of("0", "1"), new HashSet<>(contents(queue)));
    }

    public void xaBranchIsSuspendedAndJoinedFromAnotherConnection() throws Exception {
        send(queue, "a", "b");
        XASession first = xaSession(), second = xaSession();
        XAResource resource = first.getXAResource();
        check(resource.isSameRM(second.getXAResource()), "one resource manager");
        MessageConsumer consumer = first.createConsumer(queue);
        resource.start(xid(0), XAResource.TMNOFLAGS);
        expect(consumer, "a");
        resource.end(xid(0), XAResource.TMSUSPEND);
        resource.start(xid(0), XAResource.TMRESUME);
        send(first, queue("next"), "one");
        resource.end(xid(0), XAResource.TMSUCCESS);
        second.getXAResource().start(xid(0), XAResource.TMJOIN);
        send(second, queue("next"), "two");
        second.getXAResource().end(xid(0), XAResource.TMSUCCESS);
        second.getXAResource().prepare(xid(0));
        second.getXAResource().commit(xid(0), false);
        finish(first);
        holds(queue("next"), "one", "two");
        holds(queue, "b");
    }

    public void xaRollbackRedeliversOnceToTheSameConsumer() throws Exception {
        send(queue, "x");
        XASession session = xaSession();
        XAResource resource = session.getXAResource();
        MessageConsumer consumer = session.createConsumer(queue);
        for (int branch = 0; branch < 3; branch++) {
            resource.start(xid(branch), XAResource.TMNOFLAGS);
            same(branch > 0, expect(consumer, "x").get(0).getJMSRedelivered());
            quiet(consumer);
            resource.end(xid(branch), XAResource.TMSUCCESS);
            if (branch > 0) resource.prepare(xid(branch));
            if (branch < 2) resource.rollback(xid(branch));
        }
        resource.commit(xid(2), false);
        finish(session);
        holds(queue);
    }

    public void destinationsAreListedAndDestroyed() throws Exception {
        send(queue, "x");
        ActiveMQConnection connection = connect();
        DestinationSource source = connection.getDestinationSource();
        eventually(true, () -> source.getQueues().contains(queue));
        MessageConsumer subscriber = consumer(topic), consumer = session(CLIENT).createConsumer(queue);
        eventually(true, () -> source.getTopics().contains(topic));
        TemporaryQueue temporary = session().createTemporaryQueue();
        eventually(true, () -> source.getTemporaryQueues().contains(temporary));
        raises(JMSException.class, () -> connection.destroyDestination((ActiveMQDestination) queue));
        consumer.close();
        eventually(true, () -> {
            try { connection.destroyDestination((ActiveMQDestination) queue); return true; }
            catch (JMSException stillInUse) { return false; }
        });
        eventually(false, () -> source.getQueues().contains(queue));
        holds(queue);
    }

    public void consumersAreAnnounced() throws Exception {
        consumer(queue);
        BlockingQueue<ConsumerEvent> events = new LinkedBlockingQueue<>();
        ConsumerEventSource source = new ConsumerEventSource(connect(), queue);
        source.setConsumerListener(events::add);
        source.start();
        same(1, events.poll(WAIT, TimeUnit.MILLISECONDS).getConsumerCount());
        MessageConsumer second = session().createConsumer(queue, "n = 1");
        ConsumerStartedEvent started = (ConsumerStartedEvent) events.poll(WAIT, TimeUnit.MILLISECONDS);
        same(List.of(2, "n = 1"), List.of(started.getConsumerCount(), started.getConsumerInfo().getSelector()));
        same(((ActiveMQMessageConsumer) second).getConsumerId(), started.getConsumerId());
        second.close();
        ConsumerEvent stopped = events.poll(WAIT, TimeUnit.MILLISECONDS);
        same(List.of(1, false, started.getConsumerId()),
            List.of(stopped.getConsumerCount(), stopped.isStarted(), stopped.getConsumerId()));
    }

    public void moreTemporaryQueuesThanTheAdvisoryPrefetch() throws Exception {
        Session other = session(AUTO);
        for (int i = 0; i < 1100; i++) session().createTemporaryQueue().delete();
        TemporaryQueue last = session().createTemporaryQueue();
        eventually(false, () -> connectionOf(other).isDeleted((ActiveMQDestination) last));
    }

    public void browsingAtPrefetchZero() throws Exception {
        send(queue, "a", "b");
        QueueBrowser browser = session(AUTO, "jms.prefetchPolicy.all=0").createBrowser(queue);
        same(2, Collections.list((Enumeration<?>) browser.getEnumeration()).size());
    }

    public void connectionIsReusedAfterCleanup() throws Exception {
        ActiveMQConnection connection = connect();
        connection.createSession(false, AUTO).createConsumer(queue);
        connection.stop();
        connection.doCleanup(true); // as resource adapters do with a pooled connection
        connection.setClientID(name);
        connection.start();
        send(queue, "x");
        expect(connection.createSession(false, AUTO).createConsumer(queue), "x");
    }

    public void blobMessageKeepsItsUrl() throws Exception {
        java.net.URL where = new java.net.URL("file:/blobs/1");
        same(where, ((BlobMessage) roundTrip(((ActiveMQSession) session()).createBlobMessage(where))).getURL());
    }

    public void clientIdReturnsWhileTheOldSocketIsHalfOpen() throws Exception {
        Relay relay = relayTo(url);
        Session session = sessionAt("failover:(" + relay.url() + ")?jms.clientID=" + name, AUTO);
        MessageConsumer durable = session.createDurableSubscriber(topic, "d");
        TemporaryQueue replies = session.createTemporaryQueue();
        MessageConsumer answers = session.createConsumer(replies);
        relay.dropClients();
        send(session, topic, "x");
        expect(durable, "x");
        Session replier = session(AUTO);
        eventually(false, () -> connectionOf(replier).isDeleted((ActiveMQDestination) replies));
        send(replier, replies, "y");
        expect(answers, "y");
        raises(InvalidClientIDException.class, () -> connect("jms.clientID=" + name));
    }
}
