//! A cache that several machines use: a folder, or S3-compatible storage.
//!
//! It only ever fills the local cache, and nothing from it is used before it is checked. After its first
//! fault it is left alone, so one that is down costs a run a few seconds and a warning.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use object_store::{
    BackoffConfig, ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    buffered::BufWriter,
    client::{HttpClient, HttpConnector},
    local::LocalFileSystem,
    path::Path as Location,
    prefix::PrefixStore,
};
use tokio::{io::AsyncWriteExt, sync::Semaphore};

use super::{
    Cache, Digest, Entry, STORE_FOLDER,
    blobs::Blobs,
    log::{Batch, records},
};

const REQUESTS_AT_ONCE: usize = 32;
const PIECE_BYTES: u64 = 8 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const READ_TIMEOUT: Duration = Duration::from_secs(20);
/// Without one of these, the S3 client would go looking for a cloud's metadata service unasked.
const CREDENTIAL_SOURCES: [&str; 6] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
    "AWS_SKIP_SIGNATURE",
];

pub struct Shared {
    address: String,
    read_only: bool,
    /// Opened on the first local miss.
    store: OnceLock<Result<Arc<dyn ObjectStore>, String>>,
    is_down: AtomicBool,
    requests: Semaphore,
}

impl Shared {
    /// `address` is `s3://bucket/prefix` or an absolute folder.
    pub fn new(address: String, read_only: bool) -> Shared {
        let requests = Semaphore::new(REQUESTS_AT_ONCE);
        Shared { address, read_only, store: OnceLock::new(), is_down: AtomicBool::new(false), requests }
    }

    fn open(&self) -> Result<Arc<dyn ObjectStore>> {
        let Some(rest) = self.address.strip_prefix("s3://") else {
            if !self.read_only {
                std::fs::create_dir_all(&self.address)?;
            }
            return Ok(Arc::new(PrefixStore::new(
                LocalFileSystem::new_with_prefix(&self.address)?,
                STORE_FOLDER,
            )));
        };
        let has_credentials =
            CREDENTIAL_SOURCES.iter().any(|name| std::env::var_os(name).is_some_and(|it| !it.is_empty()));
        ensure!(has_credentials, "it has no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
        let endpoint = builder.get_config_value(&AmazonS3ConfigKey::Endpoint);
        let endpoint: reqwest::Url =
            endpoint.as_deref().unwrap_or("https://s3.amazonaws.com").parse().context("AWS_ENDPOINT")?;
        let allows_http = std::env::var("AWS_ALLOW_HTTP").is_ok_and(|value| value == "true");
        if endpoint.scheme() == "http" && !allows_http && !crate::net::is_loopback(&endpoint) {
            bail!("its endpoint is not https; set AWS_ALLOW_HTTP=true to accept that");
        }
        let client = crate::net::client_for(&endpoint)
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .build()?;
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(1), ..BackoffConfig::default() };
        let retry = RetryConfig { backoff, max_retries: 2, retry_timeout: Duration::from_secs(5) };
        let store = builder.with_http_connector(Connector(client)).with_retry(retry).build()?;
        Ok(Arc::new(PrefixStore::new(store, format!("{prefix}/{STORE_FOLDER}"))))
    }

    /// `Ok(None)` if the cache is already known to be down. Only the first fault is an error.
    async fn with_store<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl FnOnce(Arc<dyn ObjectStore>) -> F,
    ) -> Result<Option<T>> {
        let _turn = self.requests.acquire().await?;
        if self.is_down.load(Relaxed) {
            return Ok(None);
        }
        let result = match self.store.get_or_init(|| self.open().map_err(|error| format!("{error:#}"))) {
            Ok(store) => work(store.clone()).await,
            Err(error) => Err(anyhow::anyhow!("{error}")),
        };
        match result {
            Ok(value) => Ok(Some(value)),
            Err(_) if self.is_down.swap(true, Relaxed) => Ok(None),
            Err(error) => bail!("going on without the shared cache {}: {error}", self.address),
        }
    }
}

#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

fn place(kind: &str, digest: Digest) -> Location {
    let name = digest.to_string();
    Location::from(format!("{kind}/{}/{name}", &name[..2]))
}

async fn get(store: &dyn ObjectStore, at: &Location) -> Result<Option<object_store::GetResult>> {
    match store.get(at).await {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        found => Ok(Some(found?)),
    }
}

/// What a shared cache had for a key.
pub enum Fetched {
    /// Its blobs are now in the local store.
    Found(Entry),
    Damaged,
    Nothing,
}

impl Cache {
    /// `None` without a shared cache. The future belongs on tokio.
    pub fn fetch_shared(&self, key: Digest) -> Option<impl Future<Output = Result<Fetched>> + Send + use<>> {
        let (shared, blobs) = (self.shared.clone()?, self.blobs.clone());
        Some(async move {
            Ok(shared.with_store(|store| fetch(store, blobs, key)).await?.unwrap_or(Fetched::Nothing))
        })
    }

    /// Takes in a fetched result, unless it would write anything but the node's `declared` outputs.
    pub fn adopt(&self, key: Digest, entry: &Entry, declared: &[String]) -> io::Result<()> {
        if !super::outputs::stays_within(&entry.outputs, declared) {
            return Err(io::Error::other("it names files that are not the node's outputs"));
        }
        self.make_folder()?;
        self.index.put(key, entry)
    }

    /// `None` without a shared cache to write to. The future belongs on tokio.
    pub fn share(&self, key: Digest) -> Option<impl Future<Output = Result<()>> + Send + use<>> {
        let shared = self.shared.clone().filter(|shared| !shared.read_only)?;
        let (entry, blobs) = (self.index.get_latest(key)?, self.blobs.clone());
        Some(async move { shared.with_store(|store| upload(store, blobs, key, entry)).await.map(drop) })
    }
}

async fn fetch(store: Arc<dyn ObjectStore>, blobs: Blobs, key: Digest) -> Result<Fetched> {
    let Some(found) = get(&*store, &place("results", key)).await? else { return Ok(Fetched::Nothing) };
    let bytes = found.bytes().await?;
    let record =
        records(&bytes).next().and_then(|at| postcard::from_bytes::<(Digest, Entry)>(&bytes[at]).ok());
    let Some((_, entry)) = record.filter(|(stored_under, _)| *stored_under == key) else {
        return Ok(Fetched::Damaged);
    };
    for digest in entry.blobs().collect::<Vec<_>>() {
        let Some(found) = get(&*store, &place("blobs", digest)).await? else { return Ok(Fetched::Damaged) };
        let (mut pieces, mut file) = (found.into_stream(), tempfile::tempfile()?);
        while let Some(piece) = pieces.next().await {
            file.write_all(&piece?)?;
        }
        let blobs = blobs.clone();
        match tokio::task::spawn_blocking(move || file.rewind().and_then(|()| blobs.put(digest, file)))
            .await?
        {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => return Ok(Fetched::Damaged),
            stored => stored?,
        }
    }
    Ok(Fetched::Found(entry))
}

/// The result goes last, so that a reader never finds one without its blobs.
async fn upload(store: Arc<dyn ObjectStore>, blobs: Blobs, key: Digest, entry: Entry) -> Result<()> {
    for digest in entry.blobs().collect::<Vec<_>>() {
        upload_file(&store, &blobs.path(digest), place("blobs", digest)).await?;
    }
    store.put(&place("results", key), Batch::of(&(key, &entry)).into_bytes().into()).await?;
    Ok(())
}

async fn upload_file(store: &Arc<dyn ObjectStore>, path: &Path, to: Location) -> Result<()> {
    let (file, mut writer) = (File::open(path)?, BufWriter::new(store.clone(), to).with_max_concurrency(2));
    loop {
        let mut piece = Vec::new();
        if (&file).take(PIECE_BYTES).read_to_end(&mut piece)? == 0 {
            return Ok(writer.shutdown().await?);
        }
        writer.put(piece.into()).await?;
    }
}
