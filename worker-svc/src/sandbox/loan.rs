//! What a box borrows from the user's machine, as the Gateway describes it.
//!
//! A loan is a list of `name=value` fields, each ended by a NUL, since a path may hold any other
//! byte. The last field is `end=`. Some fields belong to the one before them:
//!
//! ```text
//! workspace=PATH  home=PATH  toolchain=PATH...
//! link=PATH target=PATH
//! root=PATH [screened=] entry=RELATIVE... left-out=RELATIVE...
//! file=PATH text=TEXT
//! ```

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, bail, ensure};

/// The home of a box that is lent none.
pub const DEFAULT_HOME: &str = "/home/box";

/// Every path is absolute, and is the same in the box as on the host.
#[derive(Debug, Default, PartialEq)]
pub struct Loan {
    /// `None` leaves the workspace's place to the Gateway.
    pub workspace: Option<PathBuf>,
    pub home: Option<PathBuf>,
    /// Lent read-only.
    pub toolchains: Vec<PathBuf>,
    pub links: Vec<Link>,
    /// Lent copy-on-write.
    pub copies: Vec<LentFiles>,
    pub files: Vec<MadeFile>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub path: PathBuf,
    pub target: PathBuf,
}

/// Files and folders below one folder.
#[derive(Debug, Default, PartialEq)]
pub struct LentFiles {
    pub root: PathBuf,
    /// Relative to `root`.
    pub entries: Vec<PathBuf>,
    /// Paths inside the entries that stay home, relative to `root`.
    pub left_out: Vec<PathBuf>,
    /// Whether files in them that look like secrets stay home too. Published packages are not
    /// screened, since they are public and their tests have keys.
    pub is_screened: bool,
}

#[derive(Debug, PartialEq)]
pub struct MadeFile {
    pub path: PathBuf,
    pub text: Vec<u8>,
}

impl Loan {
    /// No bytes at all are a loan of nothing.
    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let mut loan = Self::default();
        if bytes.is_empty() {
            return Ok(loan);
        }
        // If the Gateway dies while it writes the loan, the input just ends early.
        let fields = bytes
            .strip_suffix(b"\0end=\0")
            .context("the loan is cut short")?;
        for field in fields.split(|&byte| byte == 0) {
            let mut halves = field.splitn(2, |&byte| byte == b'=');
            let name = String::from_utf8_lossy(halves.next().unwrap_or_default());
            let value = halves.next().unwrap_or_default();
            loan.add(&name, value)
                .with_context(|| format!("the loan has a bad {name}"))?;
        }
        Ok(loan)
    }

    /// The bytes of a loan that only fixes the workspace's path.
    pub fn of_workspace_only(workspace: &OsStr) -> Vec<u8> {
        [b"workspace=", workspace.as_bytes(), b"\0end=\0"].concat()
    }

    fn add(&mut self, name: &str, value: &[u8]) -> anyhow::Result<()> {
        const MISPLACED: &str = "it does not follow the field that it belongs to";
        let path = Path::new(OsStr::from_bytes(value));
        match name {
            "workspace" => self.workspace = Some(absolute(path)?),
            "home" => self.home = Some(absolute(path)?),
            "toolchain" => self.toolchains.push(absolute(path)?),
            "link" => self.links.push(Link {
                path: absolute(path)?,
                target: PathBuf::new(),
            }),
            "target" => self.links.last_mut().context(MISPLACED)?.target = path.into(),
            "root" => self.copies.push(LentFiles {
                root: absolute(path)?,
                ..LentFiles::default()
            }),
            "screened" => self.copies.last_mut().context(MISPLACED)?.is_screened = true,
            "entry" => {
                let files = self.copies.last_mut().context(MISPLACED)?;
                files.entries.push(relative(path)?);
            }
            "left-out" => {
                let files = self.copies.last_mut().context(MISPLACED)?;
                files.left_out.push(relative(path)?);
            }
            "file" => self.files.push(MadeFile {
                path: absolute(path)?,
                text: Vec::new(),
            }),
            "text" => self.files.last_mut().context(MISPLACED)?.text = value.into(),
            _ => bail!("there is no such field"),
        }
        Ok(())
    }
}

fn absolute(path: &Path) -> anyhow::Result<PathBuf> {
    ensure!(path.is_absolute(), "{} is not whole", path.display());
    without_dots(path)
}

fn relative(path: &Path) -> anyhow::Result<PathBuf> {
    let plain = without_dots(path)?;
    let is_below = plain.is_relative() && !plain.as_os_str().is_empty();
    ensure!(is_below, "{} is not below its root", path.display());
    Ok(plain)
}

/// Paths are compared by their components, and are joined to the box's folder, so none may climb.
fn without_dots(path: &Path) -> anyhow::Result<PathBuf> {
    let climbs = path.components().any(|part| part == Component::ParentDir);
    ensure!(!climbs, "{} holds `..`", path.display());
    let parts = path.components().filter(|part| *part != Component::CurDir);
    Ok(parts.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_may_hold_any_byte_but_nul() {
        let loan = Loan::parse(b"root=/a=b\n\xff/\0entry=./c:d\0end=\0").unwrap();
        let expected = LentFiles {
            is_screened: false,
            root: OsStr::from_bytes(b"/a=b\n\xff").into(),
            entries: vec!["c:d".into()],
            left_out: Vec::new(),
        };
        assert_eq!(loan.copies, [expected]);
    }

    #[test]
    fn a_loan_that_is_cut_short_or_leads_out_of_its_root_is_refused() {
        let cases = [
            ("root=/a\0entry=b\0", "cut short"),
            ("root=/a\0entry=../b\0end=\0", "holds `..`"),
            ("root=/a\0entry=/b\0end=\0", "not below its root"),
            ("root=/a\0entry=.\0end=\0", "not below its root"),
            ("home=a\0end=\0", "not whole"),
            ("entry=b\0end=\0", "does not follow"),
        ];
        for (text, cause) in cases {
            let error = format!("{:#}", Loan::parse(text.as_bytes()).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
