//! What this machine offers to commands, for the model's note of facts. Nothing is run to find out.

use std::{
    env, fs,
    path::{Path, PathBuf},
    thread,
};

use outrigger_protocol::worker::Machine;

/// The programs whose presence decides how a model goes about building and testing.
const PROGRAMS: &str = "\
    bun bundle cargo cc clang cmake composer conda deno docker dotnet g++ gcc git go gradle java \
    make mvn ninja node npm perl php pip pnpm poetry psql pytest python python3 rg ruby sqlite3 \
    uv yarn";

/// Describes this machine for commands that start in `directory`, and have `path_entries` before the
/// inherited `PATH`.
pub fn describe_machine(directory: &Path, path_entries: &[String]) -> Machine {
    let mut folders: Vec<PathBuf> = path_entries.iter().map(PathBuf::from).collect();
    folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    folders.retain(|folder| folder.is_absolute());
    let is_installed = |name: &&str| folders.iter().any(|folder| folder.join(name).is_file());

    let os_release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let name = pretty_name(&os_release).unwrap_or(env::consts::OS);
    let cpus = thread::available_parallelism().map_or(0, usize::from);
    Machine {
        system: format!("{name} on {}", env::consts::ARCH),
        cpus: cpus.try_into().unwrap_or(u32::MAX),
        directory: directory.components().as_path().display().to_string(),
        programs: PROGRAMS
            .split_whitespace()
            .filter(is_installed)
            .map(String::from)
            .collect(),
    }
}

fn pretty_name(os_release: &str) -> Option<&str> {
    let mut lines = os_release.lines();
    let value = lines.find_map(|line| line.strip_prefix("PRETTY_NAME="))?;
    Some(value.trim_matches(['"', '\'']))
}
