//! The workers that this Gateway can put on a box: `worker-svc` beside it, and any `worker-svc-linux-ARCH`.
//!
//! Nothing is read until a box needs it. Each is then hashed once, from a file that stays open, so replacing it on
//! disk cannot make its hash and its bytes disagree.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::{fs::FileExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use bytes::Bytes;
use outrigger_protocol::admission;
use tokio::sync::OnceCell;

use super::Error;

const NAME: &str = "worker-svc";
/// The last level that is quicker than sending what it saves over a fast link.
const ZSTD_LEVEL: i32 = 6;
/// Where a package puts the worker compressed as far as it goes, from the programs' folder.
const PREPACKED: &str = "../lib/outrigger/worker-svc.zst";

pub struct Bundles {
    own: PathBuf,
    loaded: OnceCell<Vec<Bundle>>,
}

pub struct Bundle {
    /// As in `linux-x86_64`.
    pub runtime: String,
    pub hash: String,
    file: Arc<File>,
    zstd: OnceCell<Bytes>,
    gzip: OnceCell<Bytes>,
}

impl Bundles {
    pub fn new() -> Self {
        Self {
            own: std::env::current_exe()
                .unwrap_or_default()
                .with_file_name(NAME),
            loaded: OnceCell::new(),
        }
    }

    pub fn own(&self) -> Result<&Path, Error> {
        self.own
            .metadata()
            .map(|_| &*self.own)
            .map_err(|source| self.unreadable(source))
    }

    pub async fn all(&self) -> Result<&[Bundle], Error> {
        let own = self.own.clone();
        let loaded = self
            .loaded
            .get_or_try_init(|| blocking(move || load(&own)))
            .await;
        loaded
            .map(Vec::as_slice)
            .map_err(|source| self.unreadable(source))
    }

    /// The bundle in the form that the box's `zstd`, `gzip` or `cat` takes.
    pub async fn packed(&self, bundle: &Bundle, program: &str) -> Result<Bytes, Error> {
        let mut file = ReadAt(bundle.file.clone(), 0);
        let packed = match program {
            "zstd" => {
                let ready = self.own.with_file_name(PREPACKED);
                let hash = bundle.hash.clone();
                let packed = move || {
                    prepacked(&ready, &hash).map_or_else(|| zstd::encode_all(file, ZSTD_LEVEL), Ok)
                };
                let pack = || blocking(|| packed().map(Bytes::from));
                bundle.zstd.get_or_try_init(pack).await.cloned()
            }
            "gzip" => {
                let pack = || {
                    blocking(move || {
                        read_all(flate2::read::GzEncoder::new(file, Default::default()))
                    })
                };
                bundle.gzip.get_or_try_init(pack).await.cloned()
            }
            _ => blocking(move || read_all(&mut file)).await,
        };
        packed.map_err(|source| self.unreadable(source))
    }

    fn unreadable(&self, source: io::Error) -> Error {
        Error::Bundle {
            path: self.own.clone(),
            source,
        }
    }
}

/// A worker of another version would fail later, on a box that has been paid for.
fn check_version(own: &Path) -> io::Result<()> {
    let printed = Command::new(own)
        .arg("--version")
        .process_group(0)
        .output()?
        .stdout;
    let said = gateway_text::one_line(&String::from_utf8_lossy(&printed), 100);
    let ours = env!("CARGO_PKG_VERSION");
    if said != format!("{NAME} {ours}") {
        return Err(io::Error::other(format!(
            "it calls itself {said:?}, but this Gateway is {ours}"
        )));
    }
    Ok(())
}

fn load(own: &Path) -> io::Result<Vec<Bundle>> {
    check_version(own)?;
    let mut found = vec![(admission::runtime(), own.to_owned())];
    for entry in fs::read_dir(own.parent().unwrap_or(own))? {
        let entry = entry?;
        let name = entry.file_name();
        let arch = name
            .to_str()
            .and_then(|name| name.strip_prefix(NAME)?.strip_prefix("-linux-"));
        let arch = arch.filter(|arch| {
            arch.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        });
        found.extend(arch.map(|arch| (format!("linux-{arch}"), entry.path())));
    }
    let open = |(runtime, path)| {
        let file = File::open::<PathBuf>(path)?;
        let hash = blake3::Hasher::new()
            .update_reader(&file)?
            .finalize()
            .to_string();
        Ok(Bundle {
            runtime,
            hash,
            file: Arc::new(file),
            zstd: OnceCell::new(),
            gzip: OnceCell::new(),
        })
    };
    found.into_iter().map(open).collect()
}

/// The file's bytes, if they unpack to the bundle with this hash.
fn prepacked(path: &Path, hash: &str) -> Option<Vec<u8>> {
    let packed = fs::read(path).ok()?;
    let unpacked = blake3::Hasher::new()
        .update_reader(zstd::Decoder::new(&packed[..]).ok()?)
        .ok()?
        .finalize();
    (unpacked.to_hex().as_str() == hash).then_some(packed)
}

fn read_all(mut reader: impl Read) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    bytes.shrink_to_fit();
    Ok(bytes.into())
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Reads a shared file from a position of its own.
struct ReadAt(Arc<File>, u64);

impl Read for ReadAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read_at(buffer, self.1)
            .inspect(|&length| self.1 += length as u64)
    }
}
