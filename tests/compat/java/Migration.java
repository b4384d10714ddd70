import java.util.*;
import javax.jms.*;
import javax.jms.Queue;
import org.apache.activemq.command.ActiveMQQueue;

/** The URL is "source#target". The source is ActiveMQ, and ask("migrate") moves "kit.>". */
public class Migration extends Cases {
    final String target;
    final Queue moving = new ActiveMQQueue("kit." + name);

    Migration(String urls) {
        super(urls.split("#")[0]);
        target = urls.split("#")[1];
    }

    public void messagesArriveAsTheyWere() throws Exception {
        int count = 0;
        for (String compression : List.of("false", "true")) {
            Session session = session(AUTO, "jms.useCompression=" + compression);
            MessageProducer producer = session.createProducer(moving);
            for (Message message : oneOfEach(session)) {
                for (var value : typedValues().entrySet()) message.setObjectProperty(value.getKey(), value.getValue());
                message.setJMSCorrelationID("request 日本");
                message.setJMSType("order");
                message.setJMSReplyTo(count % 2 == 0 ? topic : queue);
                message.setStringProperty("JMSXGroupID", "group" + count % 3);
                message.setIntProperty("JMSXGroupSeq", count + 1);
                producer.send(message, 1 + count % 2, 7, 3_600_000);
                count++;
            }
            settle(session);
        }
        List<List<Object>> sent = new ArrayList<>();
        for (Object message : Collections.list((Enumeration<?>) session().createBrowser(moving).getEnumeration())) {
            sent.add(describe((Message) message));
        }
        same(count, sent.size());

        Driver.ask("migrate");

        MessageConsumer consumer = sessionAt(target, AUTO).createConsumer(moving);
        for (List<Object> wanted : sent) {
            List<Object> got = describe(take(consumer));
            for (int i = 0; i < wanted.size(); i++) same(wanted.get(i), got.get(i));
        }
        quiet(consumer);
        same(List.of(), contents(moving));
    }

    public void anApplicationCanPutAMovedMessageBack() throws Exception {
        send(moving, "again");
        Driver.ask("migrate");
        Session session = sessionAt(target, AUTO);
        MessageConsumer consumer = session.createConsumer(moving);
        session.createProducer(moving).send(take(consumer));
        expect(consumer, "again");
    }

    static List<Message> oneOfEach(Session session) throws JMSException {
        BytesMessage bytes = session.createBytesMessage();
        bytes.writeBytes(noise(300_000));
        MapMessage map = session.createMapMessage();
        StreamMessage stream = session.createStreamMessage();
        for (var value : typedValues().entrySet()) {
            map.setObject(value.getKey(), value.getValue());
            stream.writeObject(value.getValue());
        }
        return List.of(session.createMessage(), session.createTextMessage(), session.createTextMessage("żółć \uD83D\uDE00"),
            bytes, map, stream, session.createObjectMessage("an object"));
    }

    static List<Object> describe(Message message) throws JMSException {
        Map<String, Object> properties = new TreeMap<>();
        for (Object key : Collections.list((Enumeration<?>) message.getPropertyNames())) {
            properties.put((String) key, message.getObjectProperty((String) key));
        }
        return Arrays.asList(message.getClass(), body(message), properties, message.getJMSMessageID(),
            message.getJMSTimestamp(), message.getJMSPriority(), message.getJMSExpiration(), message.getJMSDeliveryMode(),
            message.getJMSCorrelationID(), message.getJMSType(), message.getJMSReplyTo(), message.getJMSDestination(),
            message.getStringProperty("JMSXGroupID"), message.getIntProperty("JMSXGroupSeq"));
    }

    static Object body(Message message) throws JMSException {
        if (message instanceof TextMessage text) return text.getText();
        if (message instanceof BytesMessage) return bytes(message);
        if (message instanceof ObjectMessage object) return object.getObject();
        List<Object> values = new ArrayList<>();
        for (String key : typedValues().keySet()) {
            if (message instanceof MapMessage map) values.add(map.getObject(key));
            if (message instanceof StreamMessage stream) values.add(stream.readObject());
        }
        return values;
    }
}
