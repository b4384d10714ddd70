import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.*;
import javax.jms.*;
import javax.jms.Message;
import org.apache.activemq.ActiveMQConnectionFactory;

/** OpenWire's part in test_matrix.py: `URL send` or `URL receive COUNT`. */
public class MatrixJms {
    static final Map<String, Object> TYPED = Map.of(
        "flag", true, "byte", (byte) -8, "short", (short) 300, "int", 70000, "long", 1L << 40,
        "float", 0.5f, "double", -2.25, "text", "é🙂");

    static void send(Session session) throws JMSException {
        BytesMessage bytes = session.createBytesMessage();
        bytes.writeBytes(new byte[] {0, -1, -128, 10});
        MapMessage map = session.createMapMessage();
        for (var entry : TYPED.entrySet()) map.setObject(entry.getKey(), entry.getValue());
        MessageProducer producer = session.createProducer(session.createTopic("matrix.openwire"));
        for (Message message : List.of(session.createTextMessage("héllo 🙂 世界"), bytes, map)) {
            for (var entry : TYPED.entrySet()) message.setObjectProperty(entry.getKey(), entry.getValue());
            message.setJMSCorrelationID("order-7");
            producer.send(message);
        }
    }

    static String typed(Object value) {
        return "[\"" + value.getClass().getSimpleName() + "\", \"" + value + "\"]";
    }

    static String json(Map<String, Object> values) {
        StringJoiner pairs = new StringJoiner(", ", "{", "}");
        values.forEach((name, value) -> pairs.add("\"" + name + "\": " + typed(value)));
        return pairs.toString();
    }

    static String body(Message message) throws JMSException {
        if (message instanceof TextMessage text) return typed(text.getText());
        if (message instanceof BytesMessage bytes) {
            byte[] content = new byte[(int) bytes.getBodyLength()];
            bytes.readBytes(content);
            return "[\"bytes\", \"" + HexFormat.of().formatHex(content) + "\"]";
        }
        MapMessage map = (MapMessage) message;
        Map<String, Object> entries = new TreeMap<>();
        for (Object name : Collections.list((Enumeration<?>) map.getMapNames())) {
            entries.put((String) name, map.getObject((String) name));
        }
        return json(entries);
    }

    static String describe(Message message) throws JMSException {
        Map<String, Object> properties = new TreeMap<>();
        for (Object name : Collections.list((Enumeration<?>) message.getPropertyNames())) {
            properties.put((String) name, message.getObjectProperty((String) name));
        }
        return String.format("[\"%s\", %s, %s, \"%s\"]", message.getJMSDestination(), body(message),
            json(properties), message.getJMSCorrelationID());
    }

    public static void main(String[] args) throws Exception {
        PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        Connection connection = new ActiveMQConnectionFactory(args[0]).createConnection();
        try {
            connection.setClientID("openwire");
            Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            if (args[1].equals("send")) {
                send(session);
                return;
            }
            MessageConsumer consumer = session.createDurableSubscriber(session.createTopic("matrix.*"), "all");
            connection.start();
            for (int left = Integer.parseInt(args[2]); left > 0; left--) {
                out.println(describe(consumer.receive(60_000)));
            }
        } finally {
            connection.close();
        }
    }
}
