// Usage: Service lettuce | jedis | redisson | jdbc | mysql. Serves POST /flawed and POST /sound with that client.

import com.sun.net.httpserver.HttpServer;
import io.lettuce.core.ScriptOutputType;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.config.Config;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.params.SetParams;

/** Each returns whether it sold. */
record Routes(Callable<Boolean> flawed, Callable<Boolean> sound) {}

final String REDIS_URL = System.getenv("REDIS_URL");
final String DEDUCT = """
        if tonumber(redis.call('GET', KEYS[1])) < 1 then return 0 end
        redis.call('DECR', KEYS[1])
        return 1""";
final String DEDUCT_ONCE = """
        if redis.call('SISMEMBER', KEYS[2], ARGV[1]) == 1 then return 1 end
        if tonumber(redis.call('GET', KEYS[1])) < 1 then return 0 end
        redis.call('DECR', KEYS[1])
        return redis.call('SADD', KEYS[2], ARGV[1])""";

Routes createLettuceRoutes() {
    var redis = io.lettuce.core.RedisClient.create(REDIS_URL).connect().sync();
    String[] keys = {"stock", "orders"};
    return new Routes(
            () -> redis.eval(DEDUCT, ScriptOutputType.BOOLEAN, "stock"),
            () -> redis.eval(DEDUCT_ONCE, ScriptOutputType.BOOLEAN, keys, UUID.randomUUID().toString()));
}

Routes createJedisRoutes() {
    var redis = RedisClient.create(REDIS_URL);
    Callable<Boolean> lockWithoutLease = () -> {
        for (int attempt = 1; redis.set("lock", "1", new SetParams().nx()) == null; attempt++) {
            if (attempt == 500) throw new IllegalStateException("the lock is busy");
            Thread.sleep(20);
        }
        try {
            long stock = Long.parseLong(redis.get("stock"));
            if (stock > 0) redis.set("stock", Long.toString(stock - 1));
            return stock > 0;
        } finally {
            redis.del("lock");
        }
    };
    return new Routes(lockWithoutLease, () -> redis.eval(DEDUCT, 1, "stock").equals(1L));
}

Routes createRedissonRoutes() {
    var config = new Config();
    config.useSingleServer().setAddress(REDIS_URL);
    var redisson = Redisson.create(config);
    var lock = redisson.getLock("lock");
    var stock = redisson.getAtomicLong("stock");
    Callable<Boolean> inRedis = () -> {
        long remaining = stock.get();
        if (remaining > 0) stock.set(remaining - 1);
        return remaining > 0;
    };
    Callable<Boolean> inPostgres = () -> {
        try (var connection = connectToPostgres();
                var update = connection.prepareStatement("UPDATE item SET stock = stock - 1 WHERE stock > 0")) {
            return update.executeUpdate() == 1;
        }
    };
    return new Routes(() -> sellWithLock(lock, inRedis), () -> sellWithLock(lock, inPostgres));
}

boolean sellWithLock(RLock lock, Callable<Boolean> sale) throws Exception {
    // Longer than the watchdog's lease of 30 s.
    if (!lock.tryLock(90, TimeUnit.SECONDS)) throw new IllegalStateException("the lock is busy");
    try {
        return sale.call();
    } finally {
        try {
            lock.unlock();
        } catch (IllegalMonitorStateException leaseExpired) {
            System.err.println(leaseExpired);
        }
    }
}

Routes createJdbcRoutes() {
    return new Routes(
            () -> selectForUpdate(connectToPostgres(), true), () -> selectForUpdate(connectToPostgres(), false));
}

boolean selectForUpdate(Connection connection, boolean autoCommit) throws SQLException {
    try (connection;
            var read = connection.prepareStatement("SELECT stock FROM item FOR UPDATE");
            var write = connection.prepareStatement("UPDATE item SET stock = ?")) {
        connection.setAutoCommit(autoCommit);
        var row = read.executeQuery();
        int stock = row.next() ? row.getInt(1) : 0;
        if (stock > 0) {
            write.setInt(1, stock - 1);
            write.executeUpdate();
        }
        if (!autoCommit) connection.commit();
        return stock > 0;
    }
}

boolean lockGapThenInsert() throws SQLException {
    try (var connection = connectToMysql();
            var statement = connection.createStatement()) {
        connection.setAutoCommit(false);
        statement.execute("SELECT 1 FROM item WHERE id = 2 FOR UPDATE");
        statement.execute("INSERT INTO item VALUES (2, 0)");
        connection.rollback();
        connection.setAutoCommit(true);
        return statement.executeUpdate("UPDATE item SET stock = stock - 1 WHERE stock > 0") == 1;
    }
}

Connection connectToMysql() throws SQLException {
    return DriverManager.getConnection("jdbc:" + System.getenv("DATABASE_URL"));
}

Connection connectToPostgres() throws SQLException {
    var env = System.getenv();
    var url = "jdbc:postgresql://%s:%s/%s".formatted(env.get("PGHOST"), env.get("PGPORT"), env.get("PGDATABASE"));
    return DriverManager.getConnection(url, env.get("PGUSER"), env.get("PGPASSWORD"));
}

void addRoute(HttpServer server, String path, Callable<Boolean> buy) {
    server.createContext(path, exchange -> {
        int status = 500;
        try {
            status = buy.call() ? 200 : 409;
        } catch (Exception error) {
            System.err.println(error);
        }
        exchange.sendResponseHeaders(status, -1);
        exchange.close();
    });
}

void main(String[] args) throws IOException {
    var routes = switch (args[0]) {
        case "lettuce" -> createLettuceRoutes();
        case "jedis" -> createJedisRoutes();
        case "redisson" -> createRedissonRoutes();
        case "mysql" -> new Routes(() -> lockGapThenInsert(), () -> selectForUpdate(connectToMysql(), false));
        case "jdbc" -> createJdbcRoutes();
        default -> throw new IllegalArgumentException("unknown client: " + args[0]);
    };
    var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(System.getenv("PORT"))), 0);
    addRoute(server, "/flawed", routes.flawed());
    addRoute(server, "/sound", routes.sound());
    server.setExecutor(Executors.newFixedThreadPool(4));
    server.start();
}
