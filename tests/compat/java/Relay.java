import java.io.IOException;
import java.net.*;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;

/** A loopback relay to one broker that can lose bytes, or leave the broker's socket half open. */
class Relay implements AutoCloseable {
    volatile boolean loseRequests, loseReplies;
    volatile int lost; // bytes
    private final ServerSocket server = new ServerSocket(0, 50, InetAddress.getLoopbackAddress());
    private final List<Socket> clients = new CopyOnWriteArrayList<>(), brokers = new CopyOnWriteArrayList<>();

    Relay(String brokerUrl) throws IOException {
        int port = URI.create(brokerUrl).getPort();
        inBackground(() -> {
            while (true) {
                Socket client = server.accept(), broker = new Socket(server.getInetAddress(), port);
                clients.add(client);
                brokers.add(broker);
                inBackground(() -> copy(client, broker, true));
                inBackground(() -> copy(broker, client, false));
            }
        });
    }

    String url() { return "tcp://127.0.0.1:" + server.getLocalPort(); }

    /** Clients see their connections end. The broker sees nothing. */
    void dropClients() throws IOException {
        for (Socket socket : clients) socket.close();
    }

    public void close() throws IOException {
        server.close();
        dropClients();
        for (Socket socket : brokers) socket.close();
    }

    private void copy(Socket from, Socket to, boolean requests) throws IOException {
        to.setTcpNoDelay(true);
        byte[] buffer = new byte[65536];
        for (int count; (count = from.getInputStream().read(buffer)) > 0; ) {
            if (requests ? loseRequests : loseReplies) lost += count;
            else to.getOutputStream().write(buffer, 0, count);
        }
    }

    private static void inBackground(JmsKit.Step step) {
        new Thread(() -> {
            try { step.run(); } catch (Exception closed) { /* the case ended this socket */ }
        }).start();
    }
}
