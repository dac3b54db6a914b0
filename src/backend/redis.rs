//! Connections to one Redis, for the online store and for serving.

use std::time::Duration;

use parking_lot::Mutex;
use redis::{Client, Connection, FromRedisValue, Pipeline, RedisError};

use super::{Cause, EngineError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct RedisPool {
    client: Client,
    /// Each with the timeout that it has.
    idle: Mutex<Vec<(Connection, Duration)>>,
}

impl RedisPool {
    /// It connects when first asked. No error repeats the URL, which may hold a password.
    pub fn new(url: &str) -> anyhow::Result<RedisPool> {
        let client = Client::open(url)
            .map_err(|error| anyhow::anyhow!("expected redis[s]://[:PASSWORD@]HOST[:PORT][/DB]: {error}"))?;
        Ok(RedisPool { client, idle: Mutex::default() })
    }

    /// One for the caller to keep, which waits `timeout` for each reply.
    pub fn connect(&self, timeout: Duration) -> Result<Connection, EngineError> {
        let connection = self.client.get_connection_with_timeout(timeout.min(CONNECT_TIMEOUT));
        let limited = connection.and_then(|connection| limit(&connection, timeout).map(|()| connection));
        limited.map_err(|error| self.fault(&error))
    }

    /// The commands must be safe to repeat, since an idle connection may turn out to have been closed.
    pub fn query<T: FromRedisValue>(&self, commands: &Pipeline, timeout: Duration) -> Result<T, EngineError> {
        let idle = self.idle.lock().pop();
        let was_idle = idle.is_some();
        let (mut connection, had) =
            idle.map_or_else(|| self.connect(timeout).map(|new| (new, timeout)), Ok)?;
        let limited = if had == timeout { Ok(()) } else { limit(&connection, timeout) };
        match limited.and_then(|()| commands.query(&mut connection)) {
            Ok(reply) => {
                self.idle.lock().push((connection, timeout));
                Ok(reply)
            }
            Err(error) if was_idle && error.is_connection_dropped() => self.query(commands, timeout),
            Err(error) if error.is_io_error() => Err(self.fault(&error)),
            Err(error) => Err(EngineError::new(format!("Redis: {error}"))),
        }
    }

    fn fault(&self, error: &RedisError) -> EngineError {
        let address = self.client.get_connection_info().addr();
        let what = if error.is_timeout() { "it timed out".to_owned() } else { error.to_string() };
        let cause = if error.is_io_error() { Cause::Transient } else { Cause::Unavailable };
        EngineError::new(format!("Redis at {address} gave no answer: {what}")).because(cause)
    }
}

fn limit(connection: &Connection, timeout: Duration) -> Result<(), RedisError> {
    connection.set_read_timeout(Some(timeout)).and(connection.set_write_timeout(Some(timeout)))
}
