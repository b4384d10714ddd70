import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.Callable;
import javax.jms.*;
import javax.jms.Message;
import javax.jms.Queue;
import javax.transaction.xa.Xid;
import org.apache.activemq.*;

/** What the project's own cases need beyond the kit's fixtures. */
class Cases extends JmsKit {
    Cases(String url) { super(url); }

    static void eventually(Object wanted, Callable<Object> probe) throws Exception {
        long deadline = System.currentTimeMillis() + 3 * WAIT;
        while (!wanted.equals(probe.call()) && System.currentTimeMillis() < deadline) Thread.sleep(20);
        same(wanted, probe.call());
    }

    /** A round trip, after which the broker has seen all that this session sent before. */
    void settle(Session session) throws JMSException {
        session.createProducer(null).close();
    }

    static ActiveMQConnection connectionOf(Session session) {
        return ((ActiveMQSession) session).getConnection();
    }

    Session sessionAt(String address, int mode) throws JMSException {
        return start(new ActiveMQConnectionFactory(address)).createSession(mode == TRANSACTED, mode);
    }

    Relay relayTo(String address) throws Exception {
        Relay relay = new Relay(address);
        opened.add(relay);
        return relay;
    }

    Xid xid(int branch) {
        return new Branch(1, name.getBytes(StandardCharsets.UTF_8), new byte[] {(byte) branch});
    }

    /** The texts in a queue, which keeps them. */
    List<String> contents(Queue where) throws JMSException {
        QueueBrowser browser = session().createBrowser(where);
        List<String> texts = new ArrayList<>();
        for (Object message : Collections.list((Enumeration<?>) browser.getEnumeration())) {
            texts.add(text((Message) message));
        }
        browser.close();
        return texts;
    }

    void sendMany(Destination destination, int count) throws JMSException {
        Session session = session(TRANSACTED);
        MessageProducer producer = session.createProducer(destination);
        for (int i = 0; i < count; i++) {
            producer.send(session.createTextMessage("" + i));
            if (i % 1000 == 999) session.commit();
        }
        session.commit();
    }
}
