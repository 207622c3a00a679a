//! The second wall, which keeps a box's commands from harming its worker.
//!
//! One thread walls itself in, and starts every command. So all commands are behind the same wall,
//! where they can signal and trace each other, and starting one sets nothing up. That thread is
//! still a part of the worker, and a signal to it would end the whole process. Landlock would allow
//! that, so seccomp refuses it.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
};

use outrigger_os::{
    process::thread_id,
    wall::{LandlockLevel, LandlockRules, SignalTargets, refuse_signals},
};
use rustix::process::{getpgrp, getpid};
use tokio::{
    process::{Child, Command},
    runtime::Handle,
};

/// Where a sandbox has the worker's program, its state and its tunnel.
const SANDBOX_FOLDERS: [&str; 2] = ["/opt/outrigger", "/run/outrigger"];
/// What `kill` takes for "every process".
const EVERY_PROCESS: i32 = -1;

/// The rules of the wall, which can be put on any number of threads.
pub struct WallRules {
    landlock: LandlockRules,
    /// Whether this kernel's Landlock refuses signals.
    refuses_signals: bool,
}

impl WallRules {
    /// For a sandbox, whose `workspace` may lie in one of the worker's folders.
    pub fn for_sandbox(workspace: &Path) -> io::Result<Self> {
        Self::guarding(&SANDBOX_FOLDERS.map(PathBuf::from), workspace)
    }

    /// With no `folders`, the wall is only against signals.
    pub fn guarding(folders: &[PathBuf], workspace: &Path) -> io::Result<Self> {
        let level = LandlockLevel::find();
        let mut guarded = folders.to_vec();
        guarded.retain(|folder| folder.is_dir() && level.is_some());
        Ok(Self {
            landlock: LandlockRules::new(&guarded, &[workspace.to_owned()])?,
            refuses_signals: level >= Some(LandlockLevel::Signals),
        })
    }

    /// Runs `work` on a new thread that can change only the files which a command could.
    pub fn confine<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        thread::scope(|scope| {
            let confined = thread::Builder::new().spawn_scoped(scope, || {
                self.landlock.restrict_thread()?;
                Ok(work())
            })?;
            let joined = confined.join();
            joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn wall_in_this_thread(&self) -> io::Result<()> {
        self.landlock.restrict_thread()?;
        let worker = getpid().as_raw_pid();
        let this_thread = thread_id().as_raw_pid();
        let mut no_signals = vec![this_thread];
        if !self.refuses_signals {
            no_signals.extend([worker, -getpgrp().as_raw_pid(), EVERY_PROCESS]);
        }
        refuse_signals(&SignalTargets {
            no_signals,
            no_limits: vec![worker, this_thread],
        })
    }
}

/// The thread behind the wall. It ends when this is dropped.
pub struct WalledSpawner {
    requests: mpsc::SyncSender<Command>,
    children: mpsc::Receiver<io::Result<Child>>,
}

impl WalledSpawner {
    /// Must be called on a tokio runtime, which will then reap the commands.
    pub fn start(rules: Arc<WallRules>) -> io::Result<Self> {
        let (requests, commands) = mpsc::sync_channel::<Command>(1);
        let (spawned, children) = mpsc::sync_channel(1);
        let (walled_in, is_walled_in) = mpsc::sync_channel(1);
        let runtime = Handle::current();
        thread::Builder::new().spawn(move || {
            let _entered = runtime.enter();
            walled_in.send(rules.wall_in_this_thread()).ok();
            for mut command in commands {
                let child = command.spawn();
                // The command holds the writing end of the child's output.
                drop(command);
                spawned.send(child).ok();
            }
        })?;
        is_walled_in.recv().map_err(io::Error::other)??;
        Ok(Self { requests, children })
    }

    /// Blocks until the program has started, as `Command::spawn` does.
    pub fn spawn(&mut self, command: Command) -> io::Result<Child> {
        let sent = self.requests.send(command);
        sent.map_err(|_| io::Error::other("the thread that starts commands has ended"))?;
        self.children.recv().map_err(io::Error::other)?
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, process::Stdio};

    use super::*;

    async fn output_of(spawner: &mut WalledSpawner, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).stdout(Stdio::piped());
        let child = spawner.spawn(shell).unwrap();
        String::from_utf8(child.wait_with_output().await.unwrap().stdout).unwrap()
    }

    /// Signal 0 only asks whether a signal would be allowed.
    #[tokio::test]
    async fn without_landlock_for_signals_seccomp_keeps_them_from_the_worker() {
        let rules = WallRules {
            landlock: LandlockRules::none(),
            refuses_signals: false,
        };
        let mut spawner = WalledSpawner::start(Arc::new(rules)).unwrap();
        let script = format!(
            "exec 2>/dev/null; for id in $PPID -{} -1 $$; do kill -0 $id; echo $?; done",
            getpgrp().as_raw_pid()
        );
        assert_eq!(output_of(&mut spawner, &script).await, "1\n1\n1\n0\n");
    }

    #[tokio::test]
    async fn a_guarded_folder_is_closed_to_commands_and_file_tools_but_for_its_workspace() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let folders = ["lease/state", "lease/workspace", "home"].map(|name| root.join(name));
        folders
            .iter()
            .for_each(|path| fs::create_dir_all(path).unwrap());
        let rules = Arc::new(WallRules::guarding(&[root.join("lease")], &folders[1]).unwrap());
        let can_write_state = LandlockLevel::find().is_none();

        let write = |folder: &PathBuf| fs::write(folder.join("by-tool"), "").is_ok();
        let by_tool = rules.confine(|| folders.each_ref().map(write)).unwrap();
        assert_eq!(by_tool, [can_write_state, true, true]);

        let mut spawner = WalledSpawner::start(rules).unwrap();
        let script = format!(
            "cd '{}'; exec 2>/dev/null; touch lease/state/a home/a; mv home/a lease/workspace",
            root.display()
        );
        output_of(&mut spawner, &script).await;
        let by_command = folders.map(|folder| folder.join("a").exists());
        assert_eq!(by_command, [can_write_state, true, false]);
    }
}
