//! Where the file tools work: on a blocking thread, under a deadline and the run's stop signal.

use std::{
    io::{self, Read},
    path::Path,
    sync::Arc,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use serde::de::DeserializeOwned;
use tokio::{task::spawn_blocking, time::sleep};

use super::{Answer, Call, Failure, Tools, process};
use crate::{
    files::{Error, Files, Parents, Spot},
    jobs::Jobs,
    stop::StopSignal,
    text::show_path,
};

/// Enough to search many gigabytes.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// A tool that takes this long to notice that it should stop is stuck in the kernel, as on a dead network disk.
const STUCK: Duration = Duration::from_secs(2);
/// The start of a path that names a command's saved output.
const OUTPUT_PREFIX: &str = "output:";
/// Names offered when a path does not exist.
const MAX_SUGGESTIONS: usize = 3;
/// The kernel dates files by a clock that can be this far behind the real one.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(20);

pub struct Desk {
    pub files: Arc<Files>,
    jobs: Arc<Jobs>,
    signal: StopSignal,
    deadline: Instant,
}

/// What a path given to `read` or `grep` names.
pub enum Source {
    Folder(Spot),
    /// With its size, if it is a file.
    Bytes(Box<dyn Read + Send>, Option<u64>),
}

/// Fails once the tool should stop.
pub struct Watched<'a, R>(&'a Desk, R);

impl Desk {
    pub async fn work<A>(tools: &Tools, call: &Call<'_>, tool: fn(&Self, A) -> Answer) -> Answer
    where
        A: DeserializeOwned + Send + 'static,
    {
        let arguments = call.arguments()?;
        let files = tools.files.clone();
        let jobs = tools.jobs.clone();
        let signal = call.signal.clone();
        let desk = Self {
            files,
            jobs,
            signal,
            deadline: Instant::now() + TIME_LIMIT,
        };
        let unknown = "The file system does not answer. Whether the call took effect is unknown.";
        tokio::select! {
            biased;
            // Waiting for the tool even after a cancel lets the result say what really happened.
            answer = spawn_blocking(move || tool(&desk, arguments)) => match answer {
                Ok(Err(failure)) if call.signal.is_cancelled() => Err(Failure::cancelled(failure.text)),
                Ok(answer) => answer,
                Err(_) => Err(Failure::new("The tool broke down. Whether the call took effect is unknown.")),
            },
            () = call.signal.cancelled_for(STUCK) => Err(Failure::cancelled(unknown)),
            () = sleep(TIME_LIMIT + STUCK) => Err(Failure::new(unknown)),
        }
    }

    /// Fails once the tool should stop.
    pub fn go_on(&self) -> io::Result<()> {
        if self.signal.is_cancelled() {
            Err(io::Error::other("the turn was stopped"))
        } else if Instant::now() > self.deadline {
            Err(io::Error::other(format!(
                "it took over {} s; ask for less",
                TIME_LIMIT.as_secs()
            )))
        } else {
            Ok(())
        }
    }

    /// Gives a file new content, and a time by which no cache can mistake it for the old.
    ///
    /// Python's bytecode cache, among others, knows a source by its size and the whole second of its last change. So if
    /// a command may have read the file in the second that it was written, the next write waits for that second to
    /// end. Dating the file ahead would spare the wait, but make build tools warn and rebuild.
    pub fn replace(&self, spot: &Spot, content: &[u8]) -> Result<(), Error> {
        if let Some(second) = spot.modified_second() {
            let start = UNIX_EPOCH + Duration::from_secs(second);
            let ambiguous_for = Duration::from_secs(1) + FILE_CLOCK_LAG;
            if let Ok(age) = SystemTime::now().duration_since(start)
                && age < ambiguous_for
                && self.jobs.ran_since(start)
            {
                std::thread::sleep(ambiguous_for - age);
            }
        }
        self.go_on()?;
        spot.replace(content)
    }

    pub fn watch<R>(&self, reader: R) -> Watched<'_, R> {
        Watched(self, reader)
    }

    pub fn source(&self, action: &str, path: &str) -> Result<Source, Failure> {
        if let Some(id) = path.strip_prefix(OUTPUT_PREFIX) {
            let reader = process::find(&self.jobs, Some(id).filter(|id| !id.is_empty()))?
                .log
                .lock()
                .reader();
            return Ok(Source::Bytes(reader, None));
        }
        let spot = self.existing(action, path)?;
        if spot.is_folder() {
            return Ok(Source::Folder(spot));
        }
        let file = spot
            .open()
            .map_err(|error| Failure::cannot(action, path, error))?;
        Ok(Source::Bytes(Box::new(file), spot.size()))
    }

    /// Locates something that must exist. If it does not, the failure names files beside it that may have been meant.
    pub fn existing(&self, action: &str, path: &str) -> Result<Spot, Failure> {
        let spot = self.files.locate(path.as_ref(), Parents::MustExist);
        let spot = spot.map_err(|error| Failure::cannot(action, path, error))?;
        let Some(name) = spot.name().filter(|_| spot.size().is_none()) else {
            return Ok(spot);
        };
        let stem = |name: &Path| {
            name.file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .to_lowercase()
                .replace('-', "_")
        };
        let wanted = stem(name);
        let entries = spot.list().unwrap_or_default();
        let alike = entries
            .iter()
            .map(|(name, _)| Path::new(name))
            .filter(|name| stem(name) == wanted);
        let alike: Vec<_> = alike.take(MAX_SUGGESTIONS).map(show_path).collect();
        let hint = if alike.is_empty() {
            String::new()
        } else {
            format!(", but its folder has {}", alike.join(", "))
        };
        Err(Failure::cannot(
            action,
            path,
            format!("{}{hint}", Error::Missing),
        ))
    }
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.go_on()?;
        self.1.read(buffer)
    }
}
