//! A backup of every key of some Redis servers. Dumping and loading are atomic on each server.

use std::time::Duration;

use redis::FromRedisValue;

use crate::harness::servers::RedisServer;

const SCRIPT_TIMEOUT: Duration = Duration::from_secs(120);
const DUMP_SCRIPT: &str = "local dumps = {}
    for _, key in ipairs(redis.call('KEYS', '*')) do
        dumps[#dumps + 1] = key
        dumps[#dumps + 1] = redis.call('DUMP', key)
    end
    return dumps";
const LOAD_SCRIPT: &str =
    "for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('DEL', key) end
    for i = 1, #ARGV, 2 do redis.call('RESTORE', ARGV[i], 0, ARGV[i + 1]) end";

/// For each server, its alternating keys and `DUMP` payloads.
#[derive(Debug)]
pub struct Backup<'a>(Vec<(&'a RedisServer, Vec<Vec<u8>>)>);

impl<'a> Backup<'a> {
    pub async fn create(primaries: Vec<&'a RedisServer>) -> anyhow::Result<Self> {
        let mut dumps = Vec::new();
        for primary in primaries {
            dumps.push((primary, run_script(primary, DUMP_SCRIPT, &[]).await?));
        }
        Ok(Self(dumps))
    }

    /// Replaces all data on each server with its backup.
    pub(super) async fn load(&self) -> anyhow::Result<()> {
        for (primary, dumps) in &self.0 {
            let () = run_script(primary, LOAD_SCRIPT, dumps).await?;
        }
        Ok(())
    }
}

async fn run_script<T: FromRedisValue>(
    server: &RedisServer,
    script: &str,
    arguments: &[Vec<u8>],
) -> anyhow::Result<T> {
    let config = redis::AsyncConnectionConfig::new()
        .set_connection_timeout(Some(SCRIPT_TIMEOUT))
        .set_response_timeout(Some(SCRIPT_TIMEOUT));
    let mut connection = redis::Client::open(server.url())?
        .get_multiplexed_async_connection_with_config(&config)
        .await?;
    let mut command = redis::cmd("EVAL");
    command.arg(script).arg(0).arg(arguments);
    Ok(command.query_async(&mut connection).await?)
}
