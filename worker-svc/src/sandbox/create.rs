//! Makes a new sandbox from its loan, or from a snapshot.
//!
//! ```text
//! worker-svc sandbox up DIR client-key=KEY [workspace=PATH] [snapshot=DIR] [overlay=false]
//!     [lends= layers=DIR [layers-max=BYTES]] ...
//! ```
//!
//! Stdin has the host key on one line, with commas for its line breaks, and with `lends` the loan
//! follows. It prints `directory=PATH`, and may print `lent-at=MILLISECONDS` and `from-snapshot`.
//! Then come the box's limits, whose arguments are those of [`limits::Limiter::prepare`].

use std::{
    fs::{self, DirBuilder},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, symlink},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use anyhow::{Context, ensure};

use super::{
    account::Owner,
    bubblewrap::SandboxHost,
    etc::{self, SshKeys},
    files::BoxFiles,
    folder::{self, ANSWER_FILE, BASIS_FILE, COPIED_LAYER_LINK, LAYER_LINK, LOAN_FILE},
    launch::{self, Started},
    layer::{
        self,
        lent::{LentFiles, PATIENCE},
        snapshot,
        store::LayerStore,
    },
    layout::{Layout, STATE_INSIDE},
    loan::Loan,
    overlay,
};
use crate::{arguments::NamedArguments, limits};

/// A loan names some thousands of packages at most.
const MAX_INPUT_BYTES: u64 = 64 << 20;

/// Makes and starts a sandbox, unless one is running in this folder. Gives the lines to print.
pub fn up(dir: &Path, arguments: &NamedArguments) -> anyhow::Result<String> {
    let (host_key, loan_bytes) = read_input(arguments)?;
    let loan = Loan::parse(&loan_bytes)?;
    let host = SandboxHost::find(arguments)?;
    host.check_toolchains(&loan.toolchains)?;
    let layout = Layout::new(&loan, &host.mounts)?;
    let client_key = arguments.required("client-key")?.to_string_lossy();

    // The box must be able to read its files, whatever this process's umask was. The folder around
    // them keeps other users out.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    made.with_context(|| cannot_make(dir))?;
    let _lock = folder::lock(dir)?;
    if folder::is_alive(dir)? {
        super::revive_watchdog(dir)?;
    } else {
        let new_box = NewBox {
            dir,
            arguments,
            host: &host,
            loan: &loan,
            layout: &layout,
            keys: SshKeys {
                host: &host_key,
                client: &client_key,
            },
        };
        fs::write(dir.join(LOAN_FILE), &loan_bytes).with_context(|| cannot_make(dir))?;
        new_box.make_and_start()?;
    }
    // A box of an older release has no answer.
    let answer = fs::read_to_string(dir.join(ANSWER_FILE)).unwrap_or_default();
    Ok(format!("{answer}{}", limits::in_force(dir)))
}

/// Gives the host key and the loan.
fn read_input(arguments: &NamedArguments) -> anyhow::Result<(String, Vec<u8>)> {
    let mut input = Vec::new();
    io::stdin().take(MAX_INPUT_BYTES).read_to_end(&mut input)?;
    // With no loan after it, the key may have its own line breaks.
    let has_loan = arguments.get("lends").is_some();
    let mut parts = input.splitn(2, |&byte| has_loan && byte == b'\n');
    let key = String::from_utf8_lossy(parts.next().unwrap_or_default()).replace(',', "\n");
    // If the Gateway dies while it writes the key, the input just ends early.
    let is_whole = key.trim_end().ends_with("PRIVATE KEY-----");
    ensure!(is_whole, "the host key on stdin is cut short");

    let loan = parts.next().unwrap_or_default();
    ensure!(!has_loan || !loan.is_empty(), "the loan is cut short");
    match arguments.get("workspace") {
        Some(workspace) if loan.is_empty() => Ok((key, Loan::of_workspace_only(workspace))),
        Some(_) | None => Ok((key, loan.into())),
    }
}

fn cannot_make(dir: &Path) -> String {
    format!("cannot make {}", dir.display())
}

struct NewBox<'a> {
    dir: &'a Path,
    arguments: &'a NamedArguments,
    host: &'a SandboxHost,
    loan: &'a Loan,
    layout: &'a Layout,
    keys: SshKeys<'a>,
}

/// What a box's areas start with.
struct Contents {
    owner: Owner,
    is_snapshot: bool,
}

/// How a box gets the files of its layer.
#[derive(Clone, Copy, PartialEq)]
enum Sharing {
    Overlay,
    Copy,
}

impl NewBox<'_> {
    fn make_and_start(&self) -> anyhow::Result<()> {
        self.empty()?;
        for link in [LAYER_LINK, COPIED_LAYER_LINK] {
            folder::remove_tree(&self.dir.join(link))?;
        }
        let contents = self.attach_layer()?;

        if self.arguments.get("overlay").is_none_or(|it| it != "false") {
            if self.fill_and_start(&contents, Sharing::Overlay)? == Started::Yes {
                return Ok(());
            }
            self.empty()?;
        }
        self.fill_and_start(&contents, Sharing::Copy).map(drop)
    }

    /// An earlier try may have left the box half made.
    fn empty(&self) -> anyhow::Result<()> {
        limits::remove(self.dir)?;
        overlay::remove_work_folder(self.dir)?;
        for name in [etc::OWN_FOLDER].into_iter().chain(self.layout.folders()) {
            folder::remove_tree(&self.dir.join(name))?;
        }
        Ok(())
    }

    /// Links the box to the snapshot, or else to a layer of the lent files if there are any.
    fn attach_layer(&self) -> anyhow::Result<Contents> {
        let dir = self.dir;
        let mut lent = LentFiles::find(self.loan, self.layout, &self.host.private)?;
        let snapshot = self.arguments.get("snapshot").map(PathBuf::from);
        let usable = snapshot.and_then(|snapshot| {
            let owner = snapshot::owner_if_usable(&snapshot, &self.basis(&lent))?;
            Some((snapshot, owner))
        });

        let is_snapshot = usable.is_some();
        let owner = match usable {
            Some((snapshot, owner)) => {
                symlink(snapshot.canonicalize()?, dir.join(LAYER_LINK))?;
                owner
            }
            None if lent.is_empty() => Owner::choose(dir, &dir.join(LOAN_FILE)),
            None => self.attach_lent_layer(&mut lent)?,
        };

        let mut answer = format!("directory={STATE_INSIDE}\n");
        if self.arguments.get("lends").is_some() {
            let seen_at = lent.seen_at.duration_since(UNIX_EPOCH)?;
            answer += &format!("lent-at={}\n", seen_at.as_millis());
        }
        if is_snapshot {
            answer += "from-snapshot\n";
        }
        fs::write(dir.join(ANSWER_FILE), answer)?;
        fs::write(dir.join(BASIS_FILE), self.basis(&lent))?;
        Ok(Contents { owner, is_snapshot })
    }

    fn attach_lent_layer(&self, lent: &mut LentFiles) -> anyhow::Result<Owner> {
        let boxes = self.dir.parent().unwrap_or(self.dir);
        let store = LayerStore::named_in(self.arguments, boxes)?.context("layers= is missing")?;
        // Boxes that share files must have one id.
        let project = format!("{:?} {:?}", store.folder, self.loan.workspace);
        let owner = Owner::choose(project.as_ref(), &self.dir.join(LOAN_FILE));

        let layers = store.for_box(self.dir, &format!("{project} {:?}", owner.0));
        lent.attach_layer(&layers, owner, PATIENCE)?;
        Ok(owner)
    }

    /// Stands for the loan, the state of its files, and the system that the box sees.
    fn basis(&self, lent: &LentFiles) -> String {
        let system = rustix::system::uname();
        let programs = fs::metadata("/usr/bin").and_then(|folder| folder.modified());
        let facts = (
            system.machine(),
            programs.ok(),
            &self.layout.mounts,
            &self.layout.links,
            &self.loan.files,
            lent.fingerprint(),
        );
        let hash = blake3::hash(format!("{facts:?}").as_bytes());
        hash.to_hex().to_string()
    }

    fn fill_and_start(&self, contents: &Contents, sharing: Sharing) -> anyhow::Result<Started> {
        let dir = self.dir;
        let files = BoxFiles {
            dir,
            layout: self.layout,
            owner: contents.owner,
        };
        files.make_folders().with_context(|| cannot_make(dir))?;

        let layer = dir.join(LAYER_LINK);
        if layer.is_symlink() {
            let areas = self.layout.areas().filter(|_| sharing == Sharing::Copy);
            layer::copy_into_box(&layer, &Vec::from_iter(areas), dir, contents.owner)?;
            if sharing == Sharing::Copy {
                fs::rename(layer, dir.join(COPIED_LAYER_LINK))?;
            }
        }
        files
            .furnish(self.loan, &self.host.mounts, contents.is_snapshot)
            .and_then(|()| etc::create(dir, contents.owner, &self.layout.home, &self.keys))
            .with_context(|| cannot_make(dir))?;
        launch::start(&files, self.host, self.arguments)
    }
}
