//! The online store in Redis: one hash for each layer of each view.
//!
//! The manifest is a field of the hash that it describes, so the two are renamed, flushed and evicted together.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use redis::{Cmd, Connection, FromRedisValue, Pipeline, cmd, pipe};

use super::{Layer, Online, Request, Rows, Writer};
use crate::{
    backend::{EngineError, redis::RedisPool},
    features::codec::{Entry, MANIFEST_KEY},
};

const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
/// The draft that a killed materialize leaves behind is removed by Redis after this long.
const DRAFT_SECONDS: u64 = 3600;

/// ARGV holds, for each hash, a count and then that many keys and rows. The times are compared as
/// four 32-bit numbers, since Lua has only doubles and compares strings by locale.
const PUSH: &str = "
    local function is_older(new, old)
        for offset = 1, 13, 4 do
            local a, b = struct.unpack('>I4', new, offset), struct.unpack('>I4', old, offset)
            if a ~= b then return a < b end
        end
        return false
    end
    local at = 1
    for _, hash in ipairs(KEYS) do
        local last = at + 2 * tonumber(ARGV[at])
        for i = at + 1, last, 2 do
            local old = redis.call('HGET', hash, ARGV[i])
            if not (old and is_older(ARGV[i + 1], old)) then redis.call('HSET', hash, ARGV[i], ARGV[i + 1]) end
        end
        at = last + 1
    end";

/// Sets fields only while the field ARGV[1] holds ARGV[2].
const SET_IF: &str = "
    if redis.call('HGET', KEYS[1], ARGV[1]) ~= ARGV[2] then return 0 end
    for i = 3, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
    return 1";

/// Puts the draft KEYS[1] in the place of KEYS[2], only while its field ARGV[1] holds ARGV[2].
const PUBLISH_IF: &str = "
    if redis.call('HGET', KEYS[1], ARGV[1]) ~= ARGV[2] then return 0 end
    for i = 3, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
    redis.call('UNLINK', KEYS[2])
    redis.call('RENAME', KEYS[1], KEYS[2])
    return redis.call('PERSIST', KEYS[2])";

const OVERTAKEN: &str = "the view was flushed or rewritten in Redis during this materialize; run it again";

pub struct Redis {
    pool: RedisPool,
    prefix: String,
}

impl Redis {
    pub fn new(url: &str, namespace: &str) -> Result<Redis> {
        let pool = RedisPool::new(url).context("the online store's url")?;
        Ok(Redis { pool, prefix: format!("rowmake:v1:{namespace}:") })
    }

    fn hash(&self, view: &str, layer: Layer) -> String {
        format!("{}{view}:{}", self.prefix, if layer == Layer::Pushed { "pushed" } else { "materialized" })
    }

    fn connect(&self) -> Result<Connection> {
        self.pool.connect(REPLY_TIMEOUT).map_err(of_the_store)
    }

    fn query<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        self.pool.query(commands, REPLY_TIMEOUT).map_err(of_the_store)
    }
}

/// Flattened, so that Redis's refusal of a command is not taken for an answer to a query.
fn of_the_store(error: EngineError) -> anyhow::Error {
    anyhow!("the online store: {error}")
}

fn with_entries<'a>(command: &'a mut Cmd, entries: &[Entry]) -> &'a mut Cmd {
    entries.iter().fold(command, |command, (key, row)| command.arg(&key[..]).arg(&row[..]))
}

fn get_fields(hash: &str, keys: &[impl AsRef<[u8]>]) -> Cmd {
    let mut command = cmd("HMGET");
    keys.iter().fold(command.arg(hash), |command, key| command.arg(key.as_ref()));
    command
}

/// Stands in for the manifest during a write, and shows the writer that the hash is still its own.
fn new_mark() -> String {
    format!("{:032x}", fastrand::u128(..))
}

impl Online for Redis {
    fn get(&self, requests: &[Request]) -> Result<Vec<Rows>> {
        let mut commands = pipe();
        for request in requests {
            commands.add_command(get_fields(&self.hash(request.view, request.layer), request.keys));
        }
        self.query(&commands)
    }

    fn push(&self, views: &[(&str, &[Entry])]) -> Result<()> {
        let mut script = cmd("EVAL");
        script.arg(PUSH).arg(views.len());
        views.iter().for_each(|(view, _)| _ = script.arg(self.hash(view, Layer::Pushed)));
        views.iter().for_each(|(_, entries)| _ = with_entries(script.arg(entries.len()), entries));
        self.query(pipe().add_command(script).ignore())
    }

    fn replace(&self, view: &str) -> Result<Box<dyn Writer>> {
        let (mark, published) = (new_mark(), self.hash(view, Layer::Materialized));
        let hash = format!("{published}:draft:{mark}");
        let mut writer = HashWriter { connection: self.connect()?, hash, mark, published: Some(published) };
        writer.put(&[(MANIFEST_KEY.to_vec(), writer.mark.clone().into_bytes())])?;
        Ok(Box::new(writer))
    }

    fn amend(&self, view: &str, manifest: &[u8]) -> Result<Option<Box<dyn Writer>>> {
        let (mark, hash) = (new_mark(), self.hash(view, Layer::Materialized));
        let claim = [(MANIFEST_KEY.to_vec(), mark.clone().into_bytes())];
        let mut writer = HashWriter { connection: self.connect()?, hash, mark, published: None };
        Ok(writer.set_if(manifest, &claim)?.then(|| Box::new(writer) as Box<dyn Writer>))
    }

    fn clear(&self, view: &str, layer: Layer) -> Result<()> {
        self.query(pipe().cmd("UNLINK").arg(self.hash(view, layer)).ignore())
    }

    fn views(&self) -> Result<Vec<String>> {
        let mut connection = self.connect()?;
        let mut scan = cmd("SCAN");
        scan.cursor_arg(0).arg("MATCH").arg("rowmake:v1:*").arg("COUNT").arg(10_000);
        let hashes = scan.iter::<String>(&mut connection)?.collect::<Result<Vec<_>, _>>()?;
        let view = |hash: &String| match hash.strip_prefix(&self.prefix)?.split_once(':')? {
            (view, "pushed" | "materialized") => Some(view.to_owned()),
            _ => None,
        };
        Ok(hashes.iter().filter_map(view).collect())
    }
}

struct HashWriter {
    connection: Connection,
    hash: String,
    mark: String,
    /// The name that a draft takes at its commit. `None` when the live hash is amended.
    published: Option<String>,
}

impl HashWriter {
    fn set_if(&mut self, manifest: &[u8], entries: &[Entry]) -> Result<bool> {
        let mut script = cmd("EVAL");
        script.arg(SET_IF).arg(1).arg(&self.hash).arg(MANIFEST_KEY).arg(manifest);
        with_entries(&mut script, entries).query(&mut self.connection).context("Redis")
    }
}

impl Writer for HashWriter {
    fn get(&mut self, keys: &[&[u8]]) -> Result<Rows> {
        get_fields(&self.hash, keys).query(&mut self.connection).context("Redis")
    }

    fn put(&mut self, entries: &[Entry]) -> Result<()> {
        if self.published.is_none() {
            ensure!(self.set_if(self.mark.clone().as_bytes(), entries)?, OVERTAKEN);
        } else if !entries.is_empty() {
            let mut set = cmd("HSET");
            with_entries(set.arg(&self.hash), entries);
            let mut commands = pipe();
            commands.add_command(set).cmd("EXPIRE").arg(&self.hash).arg(DRAFT_SECONDS);
            commands.exec(&mut self.connection).context("Redis")?;
        }
        Ok(())
    }

    fn commit(mut self: Box<Self>, last: &[Entry]) -> Result<()> {
        let Some(published) = &self.published else { return self.put(last) };
        let mut script = cmd("EVAL");
        script.arg(PUBLISH_IF).arg(2).arg(&self.hash).arg(published).arg(MANIFEST_KEY).arg(&self.mark);
        ensure!(
            with_entries(&mut script, last).query::<bool>(&mut self.connection).context("Redis")?,
            OVERTAKEN
        );
        Ok(())
    }
}

impl Drop for HashWriter {
    fn drop(&mut self) {
        if self.published.is_some() {
            let _ = cmd("UNLINK").arg(&self.hash).exec(&mut self.connection);
        }
    }
}
