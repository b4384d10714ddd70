import java.io.FileInputStream;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import javax.jms.Session;
import javax.net.ssl.TrustManagerFactory;
import org.apache.activemq.ActiveMQSslConnectionFactory;

/** The URL is ssl://host:port#file, where the file holds the authority's certificate. */
public class Tls extends Cases {
    Tls(String url) { super(url); }

    public void roundTrip() throws Exception {
        String[] parts = url.split("#");
        KeyStore trusted = KeyStore.getInstance("PKCS12");
        trusted.load(null);
        try (FileInputStream file = new FileInputStream(parts[1])) {
            trusted.setCertificateEntry("ca", CertificateFactory.getInstance("X.509").generateCertificate(file));
        }
        TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(trusted);
        ActiveMQSslConnectionFactory factory = new ActiveMQSslConnectionFactory(parts[0]);
        factory.setKeyAndTrustManagers(null, trust.getTrustManagers(), null);
        Session session = start(factory).createSession(false, AUTO);
        send(session, queue, "x".repeat(100_000));
        expect(session.createConsumer(queue), "x".repeat(100_000));
    }
}
