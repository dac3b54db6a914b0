//! Looking after the cache.

use std::{fmt, path::PathBuf};

use anyhow::{Context, Result, anyhow};
use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Call, Operation, Reply};
use crate::{
    cache::{DEFAULT_MAX_BYTES, Stats},
    text::count,
};

#[derive(Debug, Clone, Deserialize, JsonSchema, clap::Subcommand)]
#[serde(tag = "action", rename_all = "lowercase", deny_unknown_fields)]
pub enum Upkeep {
    /// Show what the cache holds
    Stats,
    /// Shrink the cache, keeping current results first and then the newest
    Gc {
        /// How much to keep, such as 500MB or 0 [default: 10GiB]
        #[arg(long, value_name = "SIZE")]
        max_size: Option<String>,
    },
    /// Check every stored file against its digest, and drop what is damaged
    Verify,
}

#[derive(Debug, Serialize)]
pub struct CacheState {
    pub folder: PathBuf,
    #[serde(flatten)]
    pub stats: Stats,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freed_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub faults: Option<Vec<String>>,
}

impl Operation for Upkeep {
    const NAME: &'static str = "cache";
    const WRITES: bool = false;
    type Reply = CacheState;

    fn call(self, call: &Call) -> Result<CacheState> {
        let (cache, folder) = (call.project.open_cache(true), call.project.cache_folder.clone());
        let (mut before, mut faults) = (None, None);
        match self {
            Upkeep::Stats => {}
            _ if call.options.dry_run => anyhow::bail!("this command has no dry run"),
            Upkeep::Gc { max_size } => {
                let parse = |size: String| {
                    size.parse::<ByteSize>().map_err(|_| anyhow!("`{size}` is not a size such as 500MB"))
                };
                before = Some(cache.stats().total_bytes);
                let limit = max_size.map(parse).transpose()?.map_or(DEFAULT_MAX_BYTES, |size| size.as_u64());
                cache.collect(limit).with_context(|| format!("cannot shrink {}", folder.display()))?;
            }
            Upkeep::Verify => {
                faults = Some(cache.verify().with_context(|| format!("cannot verify {}", folder.display()))?)
            }
        }
        let stats = cache.stats();
        Ok(CacheState {
            folder,
            freed_bytes: before.map(|before| before.saturating_sub(stats.total_bytes)),
            stats,
            faults,
        })
    }
}

impl Reply for CacheState {
    fn succeeded(&self) -> bool {
        self.faults.as_ref().is_none_or(Vec::is_empty)
    }
}

impl fmt::Display for CacheState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.faults {
            Some(faults) if faults.is_empty() => writeln!(out, "every blob is sound")?,
            faults => {
                faults.iter().flatten().try_for_each(|fault| writeln!(out, "{fault}, and is removed"))?
            }
        }
        self.freed_bytes.iter().try_for_each(|bytes| writeln!(out, "freed {}", ByteSize(*bytes)))?;
        let Stats { results, blobs, total_bytes, .. } = self.stats;
        writeln!(
            out,
            "{}: {}, {}, {}",
            self.folder.display(),
            count(results, "result"),
            count(blobs, "blob"),
            ByteSize(total_bytes)
        )
    }
}
