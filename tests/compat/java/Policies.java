import java.util.*;
import javax.jms.*;
import javax.jms.Message;
import javax.jms.Queue;
import org.apache.activemq.*;
import org.apache.activemq.command.*;

/** Cases for the [[policy]] tables in test_jms.py. */
public class Policies extends Cases {
    Policies(String url) { super(url); }

    public void redeliveryBacksOffThenUsesTheQueuesOwnDeadLetterQueue() throws Exception {
        Queue strict = new ActiveMQQueue("strict." + name);
        send(strict, "x");
        long closed = 0;
        for (long wait : new long[] {0, 300, 600}) {
            Session session = session(CLIENT);
            expect(session.createConsumer(strict), "x");
            check(System.currentTimeMillis() - closed >= wait - 20, "a wait of " + wait + " ms");
            closed = System.currentTimeMillis();
            finish(session);
        }
        holds(new ActiveMQQueue("DLQ.strict." + name), "x");
        holds(strict);
    }

    public void fullQueueRefuses() throws Exception {
        Queue small = new ActiveMQQueue("refusing." + name);
        send(small, "a", "b");
        raises(ResourceAllocationException.class, () -> send(small, "c"));
        holds(small, "a", "b");
    }

    public void fullQueueHoldsItsProducerButNotTheConnection() throws Exception {
        Queue small = new ActiveMQQueue("waiting." + name);
        ActiveMQConnection connection = connect();
        Session producing = connection.createSession(false, AUTO), consuming = connection.createSession(false, AUTO);
        var sending = new java.util.concurrent.FutureTask<>(() -> { send(producing, small, numbers(20)); return 0; });
        new Thread(sending).start();
        eventually(List.of("0", "1"), () -> contents(small));
        check(!sending.isDone(), "the producer waits");
        send(consuming, queue, "unrelated");
        expect(consuming.createConsumer(small), numbers(20));
        sending.get();
    }

    public void producerWindowHoldsAsynchronousSends() throws Exception {
        Queue small = new ActiveMQQueue("waiting." + name);
        Session producing = session(AUTO, "jms.useAsyncSend=true", "jms.producerWindowSize=4000");
        var sending = new java.util.concurrent.FutureTask<>(() -> { send(producing, small, numbers(50)); return 0; });
        new Thread(sending).start();
        eventually(List.of("0", "1"), () -> contents(small));
        Thread.sleep(QUIET);
        check(!sending.isDone(), "the producer waits");
        expect(consumer(small), numbers(50));
    }

    public void slowSubscriberLosesTheOldest() throws Exception {
        Topic prices = new ActiveMQTopic("dropping." + name);
        MessageConsumer slow = session(AUTO, "jms.prefetchPolicy.all=1").createConsumer(prices);
        send(prices, numbers(20));
        expect(slow, "0", "17", "18", "19");
    }

    public void slowSubscriberIsDisconnected() throws Exception {
        Topic prices = new ActiveMQTopic("disconnecting." + name);
        Session slow = session(AUTO, "jms.prefetchPolicy.all=1");
        connectionOf(slow).setExceptionListener(null);
        slow.createConsumer(prices);
        send(prices, numbers(20));
        eventually(true, connectionOf(slow)::isTransportFailed);
    }
}
