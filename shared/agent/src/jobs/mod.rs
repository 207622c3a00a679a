//! The shell commands of one loop. A *job* is one command, with all the processes that it starts.
//!
//! - `table` starts jobs, keeps those that later calls may ask about, and ends them all.
//! - `job` is one job, and the task that collects its output and its exit.
//! - `log` holds a job's output.
//! - `shell` starts the shell, with the variables from `environment` and a line from `script`.
//! - `server` starts an MCP server in the same way. It is no job.
//! - `marks` finds and ends a job's processes, however they have detached.
//! - `confinement` holds commands in on a box, with its `limits` and the second `wall`.

mod confinement;
mod environment;
mod job;
mod limits;
mod log;
mod marks;
mod script;
mod server;
mod shell;
mod table;
mod wall;

pub use job::{JobExit, ShellJob};
pub use marks::end_leftovers;
pub use server::start_server;
pub use shell::JobMode;
pub use table::{JobTable, MAX_BACKGROUND};
