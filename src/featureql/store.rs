//! The catalog on disk: one JSON file, replaced whole under a lock.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Catalog, Error, Feature, code};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<F> {
    format: u32,
    features: F,
}

#[derive(Clone)]
pub(super) struct Store {
    folder: PathBuf,
    /// The file's bytes when it was last read, and the catalog in them with its formulas parsed.
    last_read: Arc<Mutex<(Vec<u8>, Catalog)>>,
}

impl Store {
    pub fn new(folder: &Path) -> Store {
        Store { folder: folder.to_owned(), last_read: Arc::default() }
    }

    fn path(&self) -> PathBuf {
        self.folder.join("catalog.json")
    }

    fn failure(&self, cause: impl ToString, hint: &str) -> Error {
        Error::new(code::CATALOG, format!("{}: {}", self.path().display(), cause.to_string()), hint)
    }

    pub fn read(&self) -> Result<Catalog, Error> {
        let bytes = match fs::read(self.path()) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Catalog::default()),
            Err(error) => return Err(self.failure(error, "check the file's permissions")),
        };
        let mut last_read = self.last_read.lock();
        if last_read.0 != bytes || bytes.is_empty() {
            let damaged =
                |error| self.failure(error, "restore the file, or move it away to start an empty catalog");
            let stored: Stored<serde_json::Value> = serde_json::from_slice(&bytes).map_err(damaged)?;
            if stored.format != FORMAT {
                let cause =
                    format!("it has format {}, and this rowmake reads format {FORMAT}", stored.format);
                return Err(self.failure(cause, "use the rowmake that wrote it"));
            }
            let features: Vec<Feature> = serde_json::from_value(stored.features).map_err(damaged)?;
            *last_read = (bytes, features.into_iter().collect());
        }
        Ok(last_read.1.clone())
    }

    /// Writers take turns, each on the latest catalog. Readers see the old file or the new, never a part.
    pub fn update<T>(&self, change: impl FnOnce(&mut Catalog) -> Result<T, Error>) -> Result<T, Error> {
        let unwritable = |error: io::Error| self.failure(error, "check that the folder can be written");
        let lock =
            fs::create_dir_all(&self.folder).and_then(|()| File::create(self.folder.join("catalog.lock")));
        let lock = lock.map_err(unwritable)?;
        lock.lock().map_err(unwritable)?;
        let mut catalog = self.read()?;
        let result = change(&mut catalog)?;
        self.write(&catalog).map_err(unwritable)?;
        Ok(result)
    }

    fn write(&self, catalog: &Catalog) -> io::Result<()> {
        let draft = self.folder.join("catalog.json.new");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec_pretty(&Stored {
            format: FORMAT,
            features: catalog.in_namespace(None),
        })?)?;
        file.sync_all()?;
        fs::rename(draft, self.path())
    }
}
