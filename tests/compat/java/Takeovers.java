import java.util.*;
import java.util.concurrent.*;
import javax.jms.*;
import javax.jms.Message;
import javax.jms.Queue;
import javax.transaction.xa.*;
import org.apache.activemq.*;
import org.apache.activemq.command.*;

/** The stock failover: client across kill -9 of the master, which the URL names first. */
public class Takeovers extends Cases {
    Takeovers(String url) { super(url); }

    static void killMaster() throws Exception { Driver.ask("kill"); }

    Relay relayToMaster() throws Exception {
        return relayTo(url.substring(url.indexOf('(') + 1, url.indexOf(',')));
    }

    String through(Relay relay) {
        return "failover:(" + relay.url() + url.substring(url.indexOf(','));
    }

    static <T> Future<T> inBackground(Callable<T> call) {
        FutureTask<T> task = new FutureTask<>(call);
        new Thread(task).start();
        return task;
    }

    public void durableStateSurvives() throws Exception {
        Session subscriber = session(AUTO, "jms.clientID=" + name);
        subscriber.createDurableSubscriber(topic, "d", "n = 1", false);
        finish(subscriber);
        send(topic, with("kept", "n", 1));
        send(queue("counted"), "x");
        for (int i = 0; i < 2; i++) {
            Session session = session(CLIENT);
            take(session.createConsumer(queue("counted")));
            finish(session);
        }
        XASession xa = xaSession();
        Xid xid = xaForward(xa);
        xa.getXAResource().prepare(xid);
        finish(xa);
        send(queue("later"), with("tick", "AMQ_SCHEDULED_DELAY", 1500L, "AMQ_SCHEDULED_PERIOD", 200L, "AMQ_SCHEDULED_REPEAT", 1));

        killMaster();

        send(topic, with("filtered", "n", 2));
        send(topic, with("new", "n", 1));
        expect(session(AUTO, "jms.clientID=" + name).createDurableSubscriber(topic, "d", "n = 1", false), "kept", "new");
        same(3, deliveryCount(holds(queue("counted"), "x").get(0)));
        holds(queue("later"), "tick", "tick");
        holds(queue);
        holds(queue("next"));
        XAResource manager = xaSession().getXAResource();
        check(inDoubt(manager, xid), "the prepared branch is still in doubt");
        manager.commit(xid, false);
        holds(queue("next"), "out");
        holds(queue);
    }

    public void clientStateIsReplayed() throws Exception {
        Session session = session(AUTO, "jms.clientID=" + name), open = session(TRANSACTED);
        TemporaryQueue replies = session.createTemporaryQueue();
        MessageConsumer answers = session.createConsumer(replies), live = session.createConsumer(topic);
        MessageConsumer durable = session.createDurableSubscriber(topic, "d");
        Future<Message> pull = inBackground(session(AUTO, "jms.prefetchPolicy.all=0").createConsumer(queue("pulled"))::receive);
        open.createConsumer(queue("idle"));
        send(open, queue, "before");
        Session replier = session(AUTO);
        eventually(false, () -> connectionOf(replier).isDeleted((ActiveMQDestination) replies));

        killMaster();

        send(session, topic, "news");
        expect(live, "news");
        expect(durable, "news");
        send(replier, replies, "answer");
        expect(answers, "answer");
        send(queue("pulled"), "x");
        same("x", text(pull.get(WAIT, TimeUnit.MILLISECONDS)));
        send(open, queue, "after");
        open.commit();
        holds(queue, "before", "after");
    }

    public void resentMessageIsStoredOnce() throws Exception {
        Relay relay = relayToMaster();
        Session session = sessionAt(through(relay) + "&trackMessages=true", AUTO);
        MessageProducer producer = session.createProducer(queue);
        producer.send(session.createTextMessage("confirmed, and resent all the same"));
        relay.loseReplies = true;
        Future<?> sending = inBackground(() -> { producer.send(session.createTextMessage("in doubt")); return 0; });
        eventually(true, () -> relay.lost > 0);
        killMaster();
        relay.close();
        sending.get();
        holds(queue, "confirmed, and resent all the same", "in doubt");
    }

    public void fullProducerWindowOpensAgain() throws Exception {
        Relay relay = relayToMaster();
        Session session = sessionAt(through(relay) + "&jms.useAsyncSend=true&jms.producerWindowSize=4000", AUTO);
        MessageProducer producer = session.createProducer(queue);
        relay.loseReplies = true;
        for (String text : numbers(4)) producer.send(session.createTextMessage(text));
        eventually(List.of(numbers(4)), () -> contents(queue));
        killMaster();
        relay.close();
        producer.send(session.createTextMessage("4"));
        holds(queue, numbers(5));
    }

    public void repeatThatTheClientSuppressesIsDeadLetteredNotDropped() throws Exception {
        send(queue, with("x", "tag", name));
        expect(session(ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE).createConsumer(queue), "x");
        killMaster();
        check(deadLetter().getStringProperty("dlqDeliveryFailureCause").startsWith("Suppressing duplicate"), "the cause");
    }

    public void moveIsKilledBeforeItsCommitIsSent() throws Exception {
        send(queue, "a", "b");
        Session session = session(TRANSACTED, FAST_RETRY);
        MessageConsumer consumer = session.createConsumer(queue);
        move(session, consumer);
        killMaster();
        settle(session);
        raises(TransactionRolledBackException.class, session::commit);
        same(List.of(), contents(queue("next")));
        finishMoving(session, consumer);
    }

    public void moveIsKilledBeforeItsCommitIsRecorded() throws Exception {
        moveWithACommitInDoubt(false);
    }

    public void moveIsKilledBeforeItsCommitIsAnswered() throws Exception {
        moveWithACommitInDoubt(true);
    }

    void moveWithACommitInDoubt(boolean recorded) throws Exception {
        send(queue, "a", "b");
        Relay relay = relayToMaster();
        Session session = sessionAt(through(relay) + "&" + FAST_RETRY, TRANSACTED);
        MessageConsumer consumer = session.createConsumer(queue);
        move(session, consumer);
        settle(session);
        relay.loseRequests = !recorded;
        relay.loseReplies = recorded;
        Future<?> commit = inBackground(() -> raises(JMSException.class, session::commit));
        eventually(true, () -> relay.lost > 0);
        killMaster();
        relay.close();
        commit.get();
        same(recorded ? List.of("a", "b") : List.of(), contents(queue("next")));
        finishMoving(session, consumer);
    }

    void move(Session session, MessageConsumer consumer) throws Exception {
        for (Message each : expect(consumer, "a", "b")) send(session, queue("next"), text(each));
    }

    /** Goes on as an application would, with whatever the client hands it. Totals must hold. */
    void finishMoving(Session session, MessageConsumer consumer) throws Exception {
        connectionOf(session).setExceptionListener(null);
        for (Message message; (message = consumer.receive(1500)) != null; ) {
            check(message.getJMSRedelivered(), "a possible repeat is flagged");
            send(session, queue("next"), text(message));
            try { session.commit(); } catch (TransactionRolledBackException stale) { /* carry on */ }
        }
        finish(session);
        holds(queue("next"), "a", "b");
        holds(queue);
    }

    public void movesAreConservedAcrossKillsAtAnyMoment() throws Exception {
        int total = 600;
        sendMany(queue, total);
        String patient = FAST_RETRY + "&jms.redeliveryPolicy.maximumRedeliveries=-1&jms.prefetchPolicy.all=10";
        Semaphore allowed = new Semaphore(0);
        for (boolean audit : new boolean[] {true, false}) {
            Session session = session(TRANSACTED, patient, "jms.checkForDuplicates=" + audit);
            connectionOf(session).setExceptionListener(null);
            MessageConsumer consumer = session.createConsumer(queue);
            MessageProducer producer = session.createProducer(queue("next"));
            inBackground(() -> {
                while (!connectionOf(session).isClosed()) {
                    allowed.acquire();
                    try {
                        Message message = consumer.receive(100);
                        if (message != null) producer.send(session.createTextMessage(text(message)));
                        session.commit();
                    } catch (JMSException interrupted) {
                        session.rollback();
                    }
                }
                return 0;
            });
        }
        for (int kill = 0; kill < 3; kill++) {
            allowed.release(total / 3);
            while (allowed.availablePermits() > total / 3 - 20) Thread.sleep(1);
            killMaster();
            Driver.ask("restart");
            eventually(0, allowed::availablePermits);
        }
        allowed.release(1_000_000);
        eventually(List.of(), () -> contents(queue));
        List<String> moved = contents(queue("next"));
        same(total, moved.size());
        same(Set.of(numbers(total)), new HashSet<>(moved));
        same(List.of(), contents(new ActiveMQQueue("ActiveMQ.DLQ")));
    }

    public void xaCommitIsReplayedAfterItWasRecorded() throws Exception {
        Relay relay = relayToMaster();
        XASession session = ((XAConnection) start(new ActiveMQXAConnectionFactory(through(relay)))).createXASession();
        Xid xid = xaForward(session);
        session.getXAResource().prepare(xid);
        relay.loseReplies = true;
        Future<?> commit = inBackground(() -> { session.getXAResource().commit(xid, false); return 0; });
        eventually(true, () -> relay.lost > 0);
        killMaster();
        relay.close();
        commit.get();
        holds(queue("next"), "out");
        finish(session);
        holds(queue);
    }

    public void xaBranchIsKilledOncePrepared() throws Exception {
        XASession session = xaSession();
        Xid xid = xaForward(session);
        session.getXAResource().prepare(xid);
        killMaster();
        session.getXAResource().commit(xid, false);
        holds(queue("next"), "out");
        finish(session);
        holds(queue);
    }

    /** The client replays the branch's sends but not its acknowledgements. */
    public void xaBranchIsKilledBetweenEndAndPrepare() throws Exception {
        XASession session = xaSession();
        Xid xid = xaForward(session);
        XASession sender = xaSession();
        sender.getXAResource().start(xid(0), XAResource.TMNOFLAGS);
        send(sender, queue("only sent"), "x");
        sender.getXAResource().end(xid(0), XAResource.TMSUCCESS);
        killMaster();
        settle(session);
        same(XAException.XA_RBROLLBACK, raises(XAException.class, () -> session.getXAResource().prepare(xid)).errorCode);
        finish(session);
        sender.getXAResource().prepare(xid(0));
        sender.getXAResource().commit(xid(0), false);
        holds(queue("only sent"), "x");
        holds(queue("next"));
        holds(queue, "in");
    }
}
