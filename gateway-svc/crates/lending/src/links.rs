//! Following a path through its symbolic links, and remembering each one.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use gateway_domain::environment::LentLink;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// Where a path leads.
pub struct Trail {
    /// The end, which has no link in it.
    pub real: PathBuf,
    /// The links on the way. A box needs them for the first path to work.
    pub links: Vec<LentLink>,
}

impl Trail {
    /// Follows an absolute path. `None` if it leads nowhere, or through a name that is not UTF-8.
    pub fn follow(path: &Path) -> Option<Self> {
        let mut trail = Self {
            real: PathBuf::new(),
            links: Vec::new(),
        };
        if !path.is_absolute() {
            return None;
        }
        trail.advance(path)?;
        Some(trail)
    }

    fn advance(&mut self, path: &Path) -> Option<()> {
        path.to_str()?;
        for component in path.components() {
            match component {
                Component::RootDir | Component::Prefix(_) => self.real = PathBuf::from("/"),
                Component::CurDir => {}
                Component::ParentDir => {
                    self.real.pop();
                }
                Component::Normal(name) => self.enter(self.real.join(name))?,
            }
        }
        Some(())
    }

    fn enter(&mut self, next: PathBuf) -> Option<()> {
        if !next.symlink_metadata().ok()?.is_symlink() {
            self.real = next;
            return Some(());
        }
        if self.links.len() == MAX_LINKS {
            return None;
        }
        let target = fs::read_link(&next).ok()?;
        self.links.push(LentLink {
            path: next,
            target: target.clone(),
        });
        self.advance(&target)
    }
}
