//! Where everything is inside a box. It follows from the loan and the profile's mounts, with no I/O.

use std::path::{Path, PathBuf};

use anyhow::ensure;

use super::{
    bubblewrap::SYSTEM_FOLDERS,
    loan::{DEFAULT_HOME, Link, Loan},
};

/// The names of some writable folders, in the sandbox's folder on the host.
pub const HOME: &str = "home";
pub const WORKSPACE: &str = "workspace";
pub const STATE: &str = "state";
/// Where the Gateway keeps its files in the box. It is not in the home, which may be the workspace.
pub const STATE_INSIDE: &str = "/opt/outrigger/state";

/// The writable folders that every box has, and that no layer holds: their names in the sandbox's
/// folder, and their paths in the box.
const SCRATCH_FOLDERS: &[(&str, &str)] = &[
    ("tmp", "/tmp"),
    ("var-log", "/var/log"),
    ("var-tmp", "/var/tmp"),
    // The workspace of a box with no loan is in here, so that commands can write beside it.
    ("beside-workspace", "/workspaces"),
    ("runtime", "/run"),
    ("run", "/run/outrigger"),
    (STATE, STATE_INSIDE),
];
/// Nothing that is lent may cover one of these, or lie in one.
const RESERVED: &[&str] = &[
    "/etc/outrigger",
    "/opt/outrigger",
    "/proc",
    "/run/outrigger",
    "/sys",
    "/var/run",
];

/// One mount inside the box.
#[derive(Debug, PartialEq)]
pub struct Mount {
    pub inside: PathBuf,
    pub source: Source,
}

#[derive(Debug, PartialEq)]
pub enum Source {
    /// The host's file or folder of the same path.
    ReadOnly,
    /// The folder of this name in the sandbox's folder. It starts empty.
    Scratch(&'static str),
    /// The same, but it starts with what a layer has for it: the home, the workspace or a cache.
    Area(String),
}

impl Mount {
    /// The name of its folder on the host, if the box may write to it.
    pub fn folder(&self) -> Option<&str> {
        match &self.source {
            Source::ReadOnly => None,
            Source::Scratch(name) => Some(name),
            Source::Area(name) => Some(name),
        }
    }

    pub fn area(&self) -> Option<&str> {
        match &self.source {
            Source::Area(name) => Some(name),
            Source::ReadOnly | Source::Scratch(_) => None,
        }
    }

    /// A path of the box that lies in this mount, relative to the mount.
    pub fn below<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.inside).unwrap_or(path)
    }
}

#[derive(Debug)]
pub struct Layout {
    pub home: PathBuf,
    /// In the order of mounting: each comes after those that it lies in.
    pub mounts: Vec<Mount>,
    /// Each lies in a writable mount or in none.
    pub links: Vec<Link>,
}

impl Layout {
    /// `read_only` has the profile's mounts.
    pub fn new(loan: &Loan, read_only: &[PathBuf]) -> anyhow::Result<Self> {
        // An account with no home of its own often has `/`.
        let lent_home = loan.home.clone().filter(|home| can_be_lent(home));
        let mut layout = Self {
            home: lent_home.unwrap_or(DEFAULT_HOME.into()),
            mounts: Vec::new(),
            links: Vec::new(),
        };
        for &(name, inside) in SCRATCH_FOLDERS {
            layout.add(inside.as_ref(), Source::Scratch(name));
        }
        for path in read_only {
            layout.add(path, Source::ReadOnly);
        }
        layout.add_workspace_and_home(loan)?;
        // A toolchain may hold a cache, and a cache may cover a toolchain that the system showed.
        layout.add_toolchains(loan);
        layout.add_caches(loan)?;
        layout.add_toolchains(loan);
        layout.add_links(loan);
        Ok(layout)
    }

    /// The mount through which the box sees this path.
    pub fn mount_of(&self, path: &Path) -> Option<&Mount> {
        let mut innermost_first = self.mounts.iter().rev();
        innermost_first.find(|mount| path.starts_with(&mount.inside))
    }

    /// Where a path of the box is on the host, relative to the sandbox's folder. `None` if the box
    /// cannot write there.
    pub fn on_host(&self, path: &Path) -> Option<PathBuf> {
        let mount = self.mount_of(path)?;
        Some(Path::new(mount.folder()?).join(mount.below(path)))
    }

    /// The names of the folders that the box may write to.
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        self.mounts.iter().filter_map(Mount::folder)
    }

    /// The names of the folders that start with what a layer has.
    pub fn areas(&self) -> impl Iterator<Item = &str> {
        self.mounts.iter().filter_map(Mount::area)
    }

    /// Of two mounts at one path, the box sees the one that was added later.
    fn add(&mut self, inside: &Path, source: Source) {
        let position = self
            .mounts
            .partition_point(|mount| *mount.inside <= *inside);
        let inside = inside.into();
        self.mounts.insert(position, Mount { inside, source });
    }

    fn add_workspace_and_home(&mut self, loan: &Loan) -> anyhow::Result<()> {
        let home = self.home.clone();
        let workspace = loan.workspace.as_deref();
        // A home inside the checkout is an ordinary folder of the workspace.
        if !workspace.is_some_and(|workspace| home.starts_with(workspace)) {
            self.add(&home, Source::Area(HOME.into()));
        }
        if let Some(workspace) = workspace {
            require_lendable(workspace)?;
            self.add(workspace, Source::Area(WORKSPACE.into()));
        }
        Ok(())
    }

    fn add_toolchains(&mut self, loan: &Loan) {
        let mut toolchains: Vec<_> = loan.toolchains.iter().collect();
        toolchains.sort();
        for path in toolchains {
            let is_a_mount = self.mounts.iter().any(|mount| mount.inside == *path);
            if can_be_lent(path) && !is_a_mount && !self.is_read_only(path) {
                self.add(path, Source::ReadOnly);
            }
        }
    }

    /// Gives an area to each cache that is not in one already, and to each made file's folder.
    fn add_caches(&mut self, loan: &Loan) -> anyhow::Result<()> {
        let mut roots: Vec<_> = loan.copies.iter().map(|files| &*files.root).collect();
        let made_in = loan.files.iter().filter_map(|file| file.path.parent());
        roots.extend(made_in.filter(|folder| can_be_lent(folder) && !self.is_read_only(folder)));
        roots.sort();

        for root in roots {
            if self.mount_of(root).and_then(Mount::area).is_none() {
                require_lendable(root)?;
                let name = format!("cache-{}", self.areas().count());
                self.add(root, Source::Area(name));
            }
        }
        Ok(())
    }

    fn add_links(&mut self, loan: &Loan) {
        let mut links = loan.links.clone();
        links.sort_by(|left, right| left.path.cmp(&right.path));
        for link in links {
            let path = &link.path;
            let covers_a_mount = self
                .mounts
                .iter()
                .any(|mount| mount.inside.starts_with(path));
            let is_in_a_link = self.links.iter().any(|made| path.starts_with(&made.path));
            let is_in_etc = path.starts_with("/etc") && self.mount_of(path).is_none();
            let is_taken = covers_a_mount || is_in_a_link || is_in_etc || self.is_read_only(path);
            if can_be_lent(path) && !is_taken {
                self.links.push(link);
            }
        }
    }

    /// Whether the box already sees the host's own file at this path.
    fn is_read_only(&self, path: &Path) -> bool {
        match self.mount_of(path) {
            Some(mount) => mount.source == Source::ReadOnly,
            None => SYSTEM_FOLDERS.iter().any(|system| path.starts_with(system)),
        }
    }
}

/// Whether a mount at this path would leave the box its system and the Gateway's own places.
fn can_be_lent(path: &Path) -> bool {
    let mut needed = SYSTEM_FOLDERS.iter().chain(RESERVED).chain(&["/dev"]);
    let covers_one = needed.any(|needed| Path::new(needed).starts_with(path));
    !covers_one && !RESERVED.iter().any(|reserved| path.starts_with(reserved))
}

fn require_lendable(path: &Path) -> anyhow::Result<()> {
    ensure!(
        can_be_lent(path),
        "a box needs {} for its own system; work in another folder, or turn `lend` off",
        path.display()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(fields: &str) -> anyhow::Result<Layout> {
        let bytes = format!("{fields} end= ").replace(' ', "\0");
        Layout::new(&Loan::parse(bytes.as_bytes())?, &[])
    }

    #[track_caller]
    fn check(fields: &str, places: &[(&str, Option<&str>)]) {
        let layout = layout(fields).unwrap();
        for (inside, on_host) in places {
            let expected = on_host.map(PathBuf::from);
            assert_eq!(layout.on_host(inside.as_ref()), expected, "{inside}");
        }
    }

    #[test]
    fn the_innermost_mount_holds_a_path() {
        check(
            "workspace=/tmp/me/app home=/tmp/me toolchain=/tmp/me/go root=/tmp/me/go/mod \
             root=/tmp/me/.npm root=/tmp/cache",
            &[
                ("/tmp/other", Some("tmp/other")),
                ("/tmp/me/app/a", Some("workspace/a")),
                ("/tmp/me/apple", Some("home/apple")),
                ("/tmp/me/.npm/a", Some("home/.npm/a")),
                ("/tmp/me/go/bin", None),
                ("/tmp/cache/a", Some("cache-2/a")),
                ("/tmp/me/go/mod/a", Some("cache-3/a")),
                ("/usr/bin", None),
            ],
        );
    }

    #[test]
    fn a_cache_in_the_system_does_not_hide_its_toolchain() {
        check(
            "toolchain=/usr/local/cargo/bin root=/usr/local/cargo",
            &[
                ("/usr/local/cargo/registry", Some("cache-1/registry")),
                ("/usr/local/cargo/bin/cargo", None),
            ],
        );
    }

    #[test]
    fn a_home_in_the_checkout_is_part_of_the_workspace() {
        check("workspace=/me home=/me", &[("/me/a", Some("workspace/a"))]);
        check(
            "workspace=/a home=/a/me",
            &[("/a/me", Some("workspace/me"))],
        );
        check(
            "workspace=/tmp home=/me",
            &[("/tmp/a", Some("workspace/a"))],
        );
    }

    #[test]
    fn nothing_that_is_lent_covers_the_system() {
        assert_eq!(layout("home=/").unwrap().home, Path::new(DEFAULT_HOME));
        for workspace in ["/", "/usr", "/opt", "/etc", "/var", "/opt/outrigger/a"] {
            assert!(layout(&format!("workspace={workspace}")).is_err());
        }
        for workspace in ["/usr/src/app", "/etc/nixos", "/var/www", "/opt/app"] {
            assert!(layout(&format!("workspace={workspace}")).is_ok());
        }
    }

    #[test]
    fn a_link_is_made_only_where_the_box_has_nothing() {
        let links = [
            "/bin",
            "/usr/bin/cc",
            "/me",
            "/me/tool/a",
            "/me/a",
            "/me/a/b",
        ];
        let links = links.map(|path| format!(" link={path} target=x")).concat();
        let layout = layout(&format!("home=/me toolchain=/me/tool{links}")).unwrap();
        let made: Vec<_> = layout.links.iter().map(|link| &link.path).collect();
        assert_eq!(made, [Path::new("/me/a")]);
    }
}
