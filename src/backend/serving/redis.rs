//! Redis's strings and hash fields, by key.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use redis::pipe;

use super::TIMEOUT;
use crate::{
    backend::{EngineError, redis::RedisPool},
    rows::{Row, Value},
};

/// Each changes only the key that follows it.
const FIXTURE_COMMANDS: [&str; 3] = ["SET", "HSET", "HDEL"];
/// What a killed run leaves is removed by Redis after this long.
const FIXTURE_SECONDS: u64 = 6 * 3600;

pub struct RedisExecutor {
    pool: Arc<RedisPool>,
    /// Empty for the live keys.
    prefix: String,
    /// What fixtures have written, which goes when this does.
    written: Mutex<BTreeSet<String>>,
}

impl RedisExecutor {
    pub fn new(url: &str) -> anyhow::Result<RedisExecutor> {
        let pool = Arc::new(RedisPool::new(url)?);
        Ok(RedisExecutor { pool, prefix: String::new(), written: Mutex::default() })
    }

    /// Keys that nobody else sees, on the same server.
    pub(super) fn private(&self) -> RedisExecutor {
        let prefix = format!("rowmake:fixture:{:032x}:", fastrand::u128(..));
        RedisExecutor { pool: self.pool.clone(), prefix, written: Mutex::default() }
    }

    /// Each key that is there, with its value after it.
    pub(super) fn get(&self, keys: &[Row], timeout: Duration) -> Result<Vec<Row>, EngineError> {
        let mut commands = pipe();
        for key in keys {
            let Some((name, field)) = key.split_first() else { continue };
            // MGET would take a key of another type for a missing one.
            commands.cmd(if field.is_empty() { "GET" } else { "HGET" }).arg(format!("{}{name}", self.prefix));
            field.iter().for_each(|field| _ = commands.arg(field.to_string()));
        }
        let values: Vec<Option<Vec<u8>>> = self.pool.query(&commands, timeout)?;
        let row = |(key, value): (&Row, Option<Vec<u8>>)| {
            Some(match String::from_utf8(value?) {
                Ok(text) => Ok(key.iter().cloned().chain([Value::Text(text)]).collect::<Row>()),
                Err(_) => Err(EngineError::new(format!("the value at {} is not UTF-8 text", key[0]))),
            })
        };
        keys.iter().zip(values).filter_map(row).collect()
    }

    /// One command a line, quoted as in a shell.
    pub(super) fn write(&self, lines: &str) -> Result<(), EngineError> {
        let mut commands = pipe();
        for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let words = shlex::split(line).unwrap_or_default();
            let is_known = |command: &str| FIXTURE_COMMANDS.iter().any(|it| it.eq_ignore_ascii_case(command));
            let (command, key, rest) = match &words[..] {
                [command, key, rest @ ..] if is_known(command) => (command, key, rest),
                _ => {
                    let known = FIXTURE_COMMANDS.join(", ");
                    return Err(EngineError::new(format!("expected one of {known}, and a key, in `{line}`")));
                }
            };
            let key = format!("{}{key}", self.prefix);
            commands.cmd(command).arg(&key).arg(rest).cmd("EXPIRE").arg(&key).arg(FIXTURE_SECONDS);
            self.written.lock().insert(key);
        }
        self.pool.query::<redis::Value>(commands.atomic(), TIMEOUT).map(drop)
    }
}

impl Drop for RedisExecutor {
    fn drop(&mut self) {
        let written = Vec::from_iter(std::mem::take(self.written.get_mut()));
        if !written.is_empty() {
            let _ = self.pool.query::<redis::Value>(pipe().cmd("UNLINK").arg(written), TIMEOUT);
        }
    }
}
