import com.sun.management.ThreadMXBean;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.StringJoiner;
import java.util.concurrent.Executors;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The service of service.go, on the JDK's own HTTP server. */
public class Service {
    record Item(String name, int quantity, int price) {}

    private static final Pattern ITEM =
            Pattern.compile("\\{\"name\":\"([^\"]*)\",\"quantity\":(\\d+),\"price\":(\\d+)}");

    static List<Item> parse(String order) {
        List<Item> items = new ArrayList<>();
        for (Matcher match = ITEM.matcher(order); match.find(); ) {
            int quantity = Integer.parseInt(match.group(2));
            items.add(new Item(match.group(1), quantity, Integer.parseInt(match.group(3))));
        }
        return items;
    }

    static String render(List<Item> items) {
        int total = items.stream().mapToInt(item -> item.quantity * item.price).sum();
        StringJoiner json = new StringJoiner(",", "{\"items\":[", "],\"total\":" + total + "}");
        for (Item item : items) {
            json.add(String.format("{\"name\":\"%s\",\"quantity\":%d,\"price\":%d}",
                    item.name, item.quantity, item.price));
        }
        return json.toString();
    }

    static void price(HttpExchange exchange) throws IOException {
        try (exchange) {
            byte[] order = exchange.getRequestBody().readAllBytes();
            byte[] answer = render(parse(new String(order, StandardCharsets.UTF_8)))
                    .getBytes(StandardCharsets.UTF_8);
            exchange.sendResponseHeaders(200, answer.length);
            exchange.getResponseBody().write(answer);
        }
    }

    public static void main(String[] arguments) throws IOException {
        System.setProperty("sun.net.httpserver.nodelay", "true");
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
        server.createContext("/", Service::price);
        server.setExecutor(Executors.newFixedThreadPool(4));
        server.start();
        System.out.println("ready " + server.getAddress().getPort());

        ThreadMXBean threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        while (input.readLine() != null) {
            long[] bytes = threads.getThreadAllocatedBytes(threads.getAllThreadIds());
            long collections = ManagementFactory.getGarbageCollectorMXBeans().stream()
                    .mapToLong(collector -> collector.getCollectionCount()).sum();
            System.out.println("done " + Arrays.stream(bytes).sum() + " " + collections);
        }
        System.exit(0);
    }
}
