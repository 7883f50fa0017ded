// A Redisson client that prints one response line for each request line, until its input ends. Its
// arguments are one server's URL, or those of a Cluster's nodes.

import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RMap;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.Config;

final int SELLER_COUNT = 8;
/** Longer than any test, so that a Redisson waiter wakes by a message or not at all. */
final long LEASE_MS = 600_000;

void main(String[] urls) {
    try {
        RedissonClient redisson = connect(urls);
        for (String line = IO.readln(); line != null; line = IO.readln()) {
            IO.println(handleRequest(redisson, line.split(" ")));
        }
    } catch (Exception error) {
        error.printStackTrace();
    }
    // Netty's threads would keep the process alive.
    Runtime.getRuntime().halt(0);
}

RedissonClient connect(String[] urls) {
    Config config = new Config().setLockWatchdogTimeout(LEASE_MS);
    if (urls.length == 1) {
        config.useSingleServer().setAddress(urls[0]);
    } else {
        config.useClusterServers().addNodeAddress(urls);
    }
    return Redisson.create(config);
}

/** A request has the form {@code VERB watchdog|fenced LOCK [RECORD]}. */
Object handleRequest(RedissonClient redisson, String[] words) throws Exception {
    RLock lock = words[1].equals("fenced") ? redisson.getFencedLock(words[2]) : redisson.getLock(words[2]);
    return switch (words[0]) {
        case "try" -> lock.tryLock();
        case "lock" -> {
            lock.lock();
            yield true;
        }
        case "unlock" -> {
            lock.unlock();
            yield true;
        }
        case "token" -> redisson.getFencedLock(words[2]).lockAndGetToken();
        case "sell" -> sellOut(lock, redisson.getMap(words[3], StringCodec.INSTANCE));
        default -> throw new IllegalArgumentException("unknown verb: " + words[0]);
    };
}

int sellOut(RLock lock, RMap<String, String> record) throws Exception {
    Callable<Integer> seller = () -> {
        int sold = 0;
        while (sellOne(lock, record)) {
            sold++;
        }
        return sold;
    };
    int sold = 0;
    var sellers = Executors.newFixedThreadPool(SELLER_COUNT);
    for (Future<Integer> result : sellers.invokeAll(Collections.nCopies(SELLER_COUNT, seller))) {
        sold += result.get();
    }
    sellers.shutdown();
    return sold;
}

/** Reads and then writes, unfenced, so that nothing but the lock prevents a lost update. */
boolean sellOne(RLock lock, RMap<String, String> record) {
    lock.lock();
    try {
        long remaining = Long.parseLong(record.get("remaining"));
        if (remaining == 0) {
            return false;
        }
        record.fastPut("remaining", Long.toString(remaining - 1));
        record.addAndGet("sold", 1);
        return true;
    } finally {
        lock.unlock();
    }
}
