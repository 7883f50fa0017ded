//! How to fence a resource: `cargo run --example fenced_lock [REDIS_URL]`.
//!
//! Three workers add to one counter. Then a worker loses its lock and is refused. Without a URL this
//! starts a temporary `redis-server`.

use std::error::Error;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use stocklock::lock::{Claim, Fenced, Guard, Lock};
use stocklock::store::Redis;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

const NAME: &str = "example:counter";
const LEASE: Duration = Duration::from_secs(1);
const WAIT: Duration = Duration::from_secs(10);
const STARTUP_TIMEOUT: Duration = Duration::from_secs(30);

/// The resource. In a real service it is a database row, and each method is one statement.
#[derive(Default)]
struct Counter(Mutex<Row>);

#[derive(Default)]
struct Row {
    value: u64,
    highest_token: u64,
}

impl Counter {
    /// Needs a token above all earlier ones. A refusal names the highest.
    fn read(&self, token: u64) -> Result<u64, u64> {
        let mut row = self.0.lock().expect("the mutex is not poisoned");
        if token <= row.highest_token {
            return Err(row.highest_token);
        }
        row.highest_token = token;
        Ok(row.value)
    }

    /// Passes only if nobody has read since this token did.
    fn write(&self, token: u64, value: u64) -> Result<(), &'static str> {
        let mut row = self.0.lock().expect("the mutex is not poisoned");
        if token != row.highest_token {
            return Err("the write was refused");
        }
        row.value = value;
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::tempdir()?;
    let (url, _server) = match std::env::args().nth(1) {
        Some(url) => (url, None),
        None => {
            let socket = format!("{}/redis.sock", directory.path().display());
            (
                format!("unix://{socket}"),
                Some(start_redis(&socket).await?),
            )
        }
    };
    let lock = Fenced::new(Redis::open(&url)?);
    let counter = Counter::default();
    let work = async || {
        let guard = lock.acquire(NAME, Claim::new(LEASE, WAIT)).await?;
        let added = add_one(&counter, &guard).await;
        // Dropping the guard would release it too, but would not wait for Redis.
        guard.release().await?;
        added
    };
    tokio::try_join!(work(), work(), work())?;

    // This worker loses its lock before it reads, as it would in a long pause.
    let stale = lock.acquire(NAME, Claim::new(LEASE, WAIT)).await?;
    lock.clear(NAME).await?;
    work().await?;
    match add_one(&counter, &stale).await {
        Ok(()) => return Err("a stale worker changed the counter".into()),
        Err(refusal) => println!("the stale worker stopped: {refusal}"),
    }
    Ok(())
}

async fn add_one(counter: &Counter, guard: &Guard) -> Result<(), Box<dyn Error>> {
    let mut token = guard.token().ok_or("this lock gives no tokens")?;
    let value = match counter.read(token) {
        Ok(value) => value,
        // Either the lock is lost, or a failover has rolled the tokens back. `token_above` checks which.
        Err(highest) => {
            let raised = guard.token_above(highest).await?;
            token = raised.ok_or("the read was refused, and the lock is lost")?;
            counter.read(token).map_err(|_| "the read was refused")?
        }
    };

    // The work outlasts the lease, which is renewed meanwhile. If that fails, the work stops.
    tokio::select! {
        () = tokio::time::sleep(LEASE.mul_f32(1.2)) => {}
        () = guard.lost() => return Err("the lock was lost during the work".into()),
    }

    counter.write(token, value + 1)?;
    println!("token {token} read {value} and wrote {}", value + 1);
    Ok(())
}

/// A Redis that listens on `socket` and stops when it is dropped.
async fn start_redis(socket: &str) -> Result<Child, Box<dyn Error>> {
    let mut command = Command::new("redis-server");
    command.args(["--port", "0", "--save", "", "--unixsocket", socket]);
    let server = command.stdout(Stdio::null()).kill_on_drop(true).spawn();
    let mut server = server.map_err(|error| format!("cannot run redis-server: {error}"))?;
    let deadline = Instant::now() + STARTUP_TIMEOUT;
    while UnixStream::connect(socket).await.is_err() {
        if Instant::now() > deadline {
            return Err(format!("redis-server did not listen within {STARTUP_TIMEOUT:?}").into());
        }
        if let Some(status) = server.try_wait()? {
            return Err(format!("redis-server stopped ({status})").into());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(server)
}
