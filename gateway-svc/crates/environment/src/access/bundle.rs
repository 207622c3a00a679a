//! The worker's programs that this Gateway can put on a box: the `worker-svc` beside it, and any
//! `worker-svc-linux-ARCH`. Each is called a bundle.
//!
//! Nothing is read until a box needs it. Each bundle is then hashed once, from a file that stays
//! open, so replacing it on disk cannot make its hash and its bytes disagree.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::unix::{fs::FileExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use bytes::Bytes;
use flate2::{Compression, read::GzEncoder};
use outrigger_protocol::admission;
use tokio::sync::OnceCell;

use crate::Error;

const PROGRAM_NAME: &str = "worker-svc";
/// The highest level at which compressing is quicker than sending what it saves over a fast link.
const ZSTD_LEVEL: i32 = 6;
/// Where a package puts the worker at the highest compression, relative to the programs' folder.
const PRECOMPRESSED: &str = "../lib/outrigger/worker-svc.zst";
const MAX_VERSION_CHARS: usize = 100;

/// All of this Gateway's bundles.
pub(crate) struct Bundles {
    /// The worker for the Gateway's own architecture.
    native_path: PathBuf,
    loaded: OnceCell<Vec<Bundle>>,
}

/// The worker's program for one architecture.
pub(crate) struct Bundle {
    /// The system that it runs on, as in `linux-x86_64`.
    pub runtime: String,
    /// BLAKE3, in hex.
    pub hash: String,
    file: Arc<File>,
    zstd: OnceCell<Bytes>,
    gzip: OnceCell<Bytes>,
}

/// The form in which a machine can take a bundle.
#[derive(Clone, Copy)]
pub(super) enum UploadFormat {
    Zstd,
    Gzip,
    Plain,
}

impl UploadFormat {
    /// The form that the named program unpacks.
    pub fn unpacked_by(program: &str) -> Self {
        match program {
            "zstd" => Self::Zstd,
            "gzip" => Self::Gzip,
            _ => Self::Plain,
        }
    }
}

impl Bundles {
    pub(super) fn new() -> Self {
        let gateway_path = std::env::current_exe().unwrap_or_default();
        Self {
            native_path: gateway_path.with_file_name(PROGRAM_NAME),
            loaded: OnceCell::new(),
        }
    }

    /// The path of the worker for the Gateway's own machine. Fails if no file is there.
    pub(super) fn native_path(&self) -> Result<&Path, Error> {
        match self.native_path.metadata() {
            Ok(_) => Ok(&self.native_path),
            Err(source) => Err(self.unusable(source)),
        }
    }

    /// Every bundle, the native one first. The first call opens and hashes them.
    pub async fn all(&self) -> Result<&[Bundle], Error> {
        let native_path = self.native_path.clone();
        let loading = self
            .loaded
            .get_or_try_init(|| blocking(move || load_all(&native_path)));
        match loading.await {
            Ok(bundles) => Ok(bundles),
            Err(source) => Err(self.unusable(source)),
        }
    }

    /// A bundle's bytes, ready to send. Compressed forms are made once, and kept.
    pub(super) async fn encode(
        &self,
        bundle: &Bundle,
        format: UploadFormat,
    ) -> Result<Bytes, Error> {
        let reader = SharedFileReader {
            file: bundle.file.clone(),
            offset: 0,
        };
        let encoded = match format {
            UploadFormat::Zstd => {
                let precompressed = self.native_path.with_file_name(PRECOMPRESSED);
                let hash = bundle.hash.clone();
                let compress = || blocking(move || compress_zstd(reader, &precompressed, &hash));
                bundle.zstd.get_or_try_init(compress).await.cloned()
            }
            UploadFormat::Gzip => {
                let compress = || blocking(move || compress_gzip(reader));
                bundle.gzip.get_or_try_init(compress).await.cloned()
            }
            UploadFormat::Plain => blocking(move || read_all(reader)).await,
        };
        encoded.map_err(|source| self.unusable(source))
    }

    fn unusable(&self, source: io::Error) -> Error {
        Error::Bundle {
            path: self.native_path.clone(),
            source,
        }
    }
}

impl Bundle {
    fn open(runtime: String, path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let hash = blake3::Hasher::new().update_reader(&file)?.finalize();
        Ok(Self {
            runtime,
            hash: hash.to_string(),
            file: Arc::new(file),
            zstd: OnceCell::new(),
            gzip: OnceCell::new(),
        })
    }
}

/// Opens the native worker, and those for other architectures in the same folder.
fn load_all(native_path: &Path) -> io::Result<Vec<Bundle>> {
    check_version(native_path)?;
    let mut bundles = vec![Bundle::open(admission::runtime(), native_path)?];

    for entry in fs::read_dir(native_path.parent().unwrap_or(native_path))? {
        let entry = entry?;
        if let Some(arch) = architecture_in(&entry.file_name()) {
            bundles.push(Bundle::open(format!("linux-{arch}"), &entry.path())?);
        }
    }
    Ok(bundles)
}

/// The `ARCH` of a file named `worker-svc-linux-ARCH`.
fn architecture_in(file_name: &OsStr) -> Option<&str> {
    let suffix = file_name.to_str()?.strip_prefix(PROGRAM_NAME)?;
    let arch = suffix.strip_prefix("-linux-")?;
    let is_one_word = arch
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_one_word.then_some(arch)
}

/// Refuses a worker of another version, which would otherwise fail on a box that has been paid for.
fn check_version(program: &Path) -> io::Result<()> {
    let output = Command::new(program)
        .arg("--version")
        .process_group(0)
        .output()?;
    let said = gateway_text::one_line(&String::from_utf8_lossy(&output.stdout), MAX_VERSION_CHARS);

    let ours = env!("CARGO_PKG_VERSION");
    if said != format!("{PROGRAM_NAME} {ours}") {
        let why = format!("it calls itself {said:?}, but this Gateway is {ours}");
        return Err(io::Error::other(why));
    }
    Ok(())
}

/// Compresses a bundle, unless the file at `precompressed` holds that very bundle already.
fn compress_zstd(bundle: impl Read, precompressed: &Path, hash: &str) -> io::Result<Bytes> {
    let compressed = match read_precompressed(precompressed, hash) {
        Some(compressed) => compressed,
        None => zstd::encode_all(bundle, ZSTD_LEVEL)?,
    };
    Ok(compressed.into())
}

fn compress_gzip(bundle: impl Read) -> io::Result<Bytes> {
    read_all(GzEncoder::new(bundle, Compression::default()))
}

/// The file's bytes, if they unpack to the bundle with this hash.
fn read_precompressed(path: &Path, hash: &str) -> Option<Vec<u8>> {
    let compressed = fs::read(path).ok()?;
    let decoder = zstd::Decoder::new(compressed.as_slice()).ok()?;
    let found = blake3::Hasher::new()
        .update_reader(decoder)
        .ok()?
        .finalize();
    (found.to_hex().as_str() == hash).then_some(compressed)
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

/// Reads a file that other readers share, from a position of its own.
struct SharedFileReader {
    file: Arc<File>,
    offset: u64,
}

impl Read for SharedFileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}
