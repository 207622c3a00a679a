//! What a file tool works with: the workspace, a deadline and the run's stop signal.
//!
//! Everything here blocks.

use std::{
    io::{self, Read},
    path::Path,
    sync::Arc,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use parking_lot::Mutex;

use super::{answer::ToolError, job_list::find_job};
use crate::{
    files::{Error, MissingParents, ResolvedPath, WorkspaceFiles, read_up_to},
    jobs::JobTable,
    stop::StopSignal,
    text::show_path,
};

/// How long a file tool may run. It is enough to search many gigabytes.
pub const TIME_LIMIT: Duration = Duration::from_secs(60);
/// The largest file that is held in memory to be changed. `edit` holds it up to three times over.
pub const MAX_FILE_BYTES: usize = 32 << 20;
/// The start of a path that names a command's saved output.
const OUTPUT_PREFIX: &str = "output:";
/// How many names are offered when a path does not exist.
const MAX_SUGGESTIONS: usize = 3;
/// The kernel dates files by a clock that can be this far behind the real one.
const FILE_CLOCK_LAG: Duration = Duration::from_millis(20);

/// The surroundings of one call of a file tool.
pub struct FileToolContext {
    pub files: Arc<WorkspaceFiles>,
    jobs: Arc<JobTable>,
    signal: StopSignal,
    deadline: Instant,
    worked_on: Mutex<Vec<String>>,
}

/// What a path given to `read` or `grep` names.
pub enum ReadTarget {
    Folder(ResolvedPath),
    Content {
        reader: Box<dyn Read + Send>,
        /// `None` when the content is a command's output, and not a file.
        file_size: Option<u64>,
    },
}

impl FileToolContext {
    /// The time limit counts from now.
    pub fn new(files: Arc<WorkspaceFiles>, jobs: Arc<JobTable>, signal: StopSignal) -> Self {
        Self {
            files,
            jobs,
            signal,
            deadline: Instant::now() + TIME_LIMIT,
            worked_on: Mutex::default(),
        }
    }

    /// Notes a file that the call reads or changes, whose folder may have instructions.
    pub fn work_on(&self, path: &str) {
        self.worked_on.lock().push(path.into());
    }

    pub fn files_worked_on(&self) -> Vec<String> {
        self.worked_on.lock().clone()
    }

    /// Fails once the run is cancelled or the time limit has passed.
    pub fn check_not_stopped(&self) -> io::Result<()> {
        if self.signal.is_cancelled() {
            return Err(io::Error::other("the turn was stopped"));
        }
        if Instant::now() > self.deadline {
            return Err(io::Error::other(format!(
                "it took over {} s; ask for less",
                TIME_LIMIT.as_secs()
            )));
        }
        Ok(())
    }

    /// Wraps a reader so that it fails once the tool should stop.
    pub fn stoppable<R>(&self, reader: R) -> StoppableReader<'_, R> {
        StoppableReader {
            context: self,
            reader,
        }
    }

    /// Reads at most `limit` bytes from the start of a file.
    pub fn read_start(&self, file: &ResolvedPath, limit: usize) -> Result<Vec<u8>, Error> {
        let reader = self.stoppable(file.open()?);
        Ok(read_up_to(reader, limit)?)
    }

    /// Gives a file new content, at a time by which no cache can mistake it for the old.
    pub fn replace(&self, file: &ResolvedPath, content: &[u8]) -> Result<(), Error> {
        if let Some(second) = file.modified_second() {
            self.wait_out_second(UNIX_EPOCH + Duration::from_secs(second));
        }
        self.check_not_stopped()?;
        file.replace(content)
    }

    /// Sleeps until the second that began at `start` is over, if a command may have run in it.
    ///
    /// Python's bytecode cache, among others, knows a source file by its size and the whole second
    /// of its last change. Suppose that a command reads the file in the second that it was written,
    /// and that the file is then written again in that second, at the same size. The cache would go
    /// on serving the old content. Dating the file ahead would spare the wait, but would make build
    /// tools warn and rebuild.
    fn wait_out_second(&self, start: SystemTime) {
        let ambiguous_for = Duration::from_secs(1) + FILE_CLOCK_LAG;
        if let Ok(age) = SystemTime::now().duration_since(start)
            && age < ambiguous_for
            && self.jobs.may_have_run_since(start)
        {
            std::thread::sleep(ambiguous_for - age);
        }
    }

    /// Opens a file, a folder or a command's saved output. `action` is the verb for errors.
    pub fn open(&self, action: &str, path: &str) -> Result<ReadTarget, ToolError> {
        if let Some(job_id) = path.strip_prefix(OUTPUT_PREFIX) {
            let job = find_job(&self.jobs, job_id)?;
            let reader = job.log.lock().reader();
            return Ok(ReadTarget::Content {
                reader,
                file_size: None,
            });
        }

        let resolved = self.resolve_existing(action, path)?;
        if resolved.is_folder() {
            return Ok(ReadTarget::Folder(resolved));
        }
        let file = resolved
            .open()
            .map_err(|error| ToolError::cannot(action, path, error))?;
        Ok(ReadTarget::Content {
            reader: Box::new(file),
            file_size: resolved.size(),
        })
    }

    /// Resolves a path that must exist. If it does not, the error names files that may have been
    /// meant. `action` is the verb for errors.
    pub fn resolve_existing(&self, action: &str, path: &str) -> Result<ResolvedPath, ToolError> {
        let resolved = self
            .files
            .resolve(path.as_ref(), MissingParents::Fail)
            .map_err(|error| ToolError::cannot(action, path, error))?;
        if resolved.exists() {
            return Ok(resolved);
        }

        let mut cause = Error::Missing.to_string();
        let suggestions = similar_names(&resolved);
        if !suggestions.is_empty() {
            cause += &format!(", but its folder has {}", suggestions.join(", "));
        }
        Err(ToolError::cannot(action, path, cause))
    }
}

/// A reader that fails once its tool should stop.
pub struct StoppableReader<'a, R> {
    context: &'a FileToolContext,
    reader: R,
}

impl<R: Read> Read for StoppableReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.context.check_not_stopped()?;
        self.reader.read(buffer)
    }
}

/// The names beside a missing file that differ from it only in case, extension, or `-` for `_`.
fn similar_names(missing: &ResolvedPath) -> Vec<String> {
    let wanted = missing.name().map(loose_stem).unwrap_or_default();
    let entries = missing.list().unwrap_or_default();
    entries
        .iter()
        .map(|entry| Path::new(&entry.name))
        .filter(|name| loose_stem(name) == wanted)
        .take(MAX_SUGGESTIONS)
        .map(show_path)
        .collect()
}

fn loose_stem(name: &Path) -> String {
    let stem = name.file_stem().unwrap_or_default().to_string_lossy();
    stem.to_lowercase().replace('-', "_")
}
