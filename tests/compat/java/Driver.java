import java.io.*;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.*;

/** Reads "Class case url" lines and answers each with PASS or FAIL, for tests/support/jms.py. */
public class Driver {
    static final int CASE_SECONDS = 150;
    static final BufferedReader IN = new BufferedReader(new InputStreamReader(System.in));
    static final PrintStream OUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);

    /** Has the Python side do something, such as kill the master, and waits until it has. */
    static void ask(String action) throws IOException {
        OUT.println("ASK " + action);
        IN.readLine();
    }

    static String attempt(String className, String name, String url) throws Exception {
        if (className.equals("JmsKit")) return JmsKit.attempt(JmsKit.cases().get(name), url);
        JmsKit kit = (JmsKit) Class.forName(className).getDeclaredConstructor(String.class).newInstance(url);
        FutureTask<Void> task = new FutureTask<>(() -> {
            kit.getClass().getMethod(name).invoke(kit);
            JmsKit.same(List.of(), kit.brokerErrors);
            Collections.reverse(kit.opened);
            for (AutoCloseable each : kit.opened) {
                try { each.close(); } catch (Exception alreadyCrashed) { /* nothing left to close */ }
            }
            return null;
        });
        Thread thread = new Thread(task);
        thread.start();
        try {
            task.get(CASE_SECONDS, TimeUnit.SECONDS);
            return null;
        } catch (ExecutionException e) {
            Throwable cause = e.getCause() instanceof InvocationTargetException call ? call.getCause() : e.getCause();
            return cause + where(cause.getStackTrace());
        } catch (TimeoutException e) {
            return "still blocked" + where(thread.getStackTrace());
        }
    }

    static String where(StackTraceElement[] trace) {
        return Arrays.stream(trace).filter(frame -> !frame.getClassName().contains("."))
            .map(frame -> "\t" + frame).reduce("", String::concat);
    }

    public static void main(String[] args) throws Exception {
        for (String line; (line = IN.readLine()) != null; ) {
            String[] words = line.split(" ");
            String problem = attempt(words[0], words[1], words[2]);
            OUT.println(problem == null ? "PASS" : "FAIL " + problem.replace('\n', '\t'));
        }
        Runtime.getRuntime().halt(0);
    }
}
