//! Choosing the ignored paths of a checkout to lend. Whatever no row recognises stays home.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    path::PathBuf,
};

use gateway_domain::environment::{LentFiles, LentKind};
use outrigger_workspace::secret::has_secret_name;

use super::{Listing, Packages, excluded::Excluded, folders_above, is_within, join, split_name};
use crate::{
    files,
    machine::Machine,
    table::{BakesEnv, Folder},
};

/// Ignored files that editors and tools leave among sources. No build output depends on them.
const LITTER: &[&str] = &[
    "*.log",
    "*.orig",
    "*.pyc",
    "*.swp",
    "*~",
    ".DS_Store",
    "__pycache__",
];

/// The ignored paths that are lent.
pub struct LentEntries {
    entries: BTreeMap<String, Entry>,
    /// Build output that stays home, each with the file whose contents it may hold.
    withheld: BTreeMap<String, String>,
}

struct Entry {
    kind: LentKind,
    left_out: Vec<PathBuf>,
}

/// An ignored path that a row recognises.
struct Candidate<'a> {
    path: String,
    /// The recognised folder, if there is one. It is `path`, unless it also holds tracked files.
    folder: Option<(String, &'static Folder)>,
    kind: LentKind,
    packages: &'a Packages,
    package_folder: &'a str,
}

impl LentEntries {
    /// Matches the ignored paths against the rows of the project's ecosystems.
    pub fn choose(
        machine: &Machine,
        listing: &Listing,
        project: &[Packages],
        excluded: &[String],
    ) -> Self {
        let mut candidates = Vec::new();
        for path in &listing.ignored {
            for packages in project {
                candidates.extend(folder_candidates(listing, packages, path));
                candidates.extend(file_candidate(packages, path));
            }
        }
        candidates.sort_by(|left, right| (&left.path, left.kind).cmp(&(&right.path, right.kind)));

        let mut lent = Self {
            entries: BTreeMap::new(),
            withheld: BTreeMap::new(),
        };
        let excluded = Excluded::new(&machine.workspace, excluded);
        for candidate in &candidates {
            lent.add(machine, candidate, &excluded);
        }
        lent.withhold_tainted_output(listing, &candidates);
        lent
    }

    fn add(&mut self, machine: &Machine, candidate: &Candidate<'_>, excluded: &Excluded<'_>) {
        let path = &candidate.path;
        if folders_above(path).any(|(folder, _)| self.entries.contains_key(folder)) {
            return;
        }
        let absolute = machine.workspace.join(path);
        if excluded.covers(path)
            || has_secret_name(path.as_bytes())
            || machine.is_private(&absolute)
        {
            return;
        }

        let mut left_out = Vec::new();
        if let Some((folder, rule)) = &candidate.folder {
            let folder = machine.workspace.join(folder);
            left_out = files::expand_relative(&machine.workspace, &folder, rule.left_out);
            if left_out
                .iter()
                .any(|out| PathBuf::from(path).starts_with(out))
            {
                return;
            }
            left_out.retain(|out| out.starts_with(path));
            left_out.extend(private_children(machine, path, excluded));
        }
        let entry = self.entries.entry(path.clone()).or_insert(Entry {
            kind: candidate.kind,
            left_out: Vec::new(),
        });
        entry.left_out.extend(left_out);
    }

    /// Takes back the build output that may hold the contents of a file that stays home. One row's
    /// doubt is enough, even if another row recognises the same folder.
    fn withhold_tainted_output(&mut self, listing: &Listing, candidates: &[Candidate<'_>]) {
        let untracked = listing.ignored.iter().chain(&listing.untracked);
        let env_files: Vec<&String> = untracked.filter(|path| is_env_file(path)).collect();
        let mut ignored_sources: Vec<&String> = listing.ignored.iter().collect();
        ignored_sources.retain(|path| {
            let is_litter = files::name_matches_any(LITTER, split_name(path).1);
            !is_litter && !self.covers(path) && self.first_inside(path).is_none()
        });

        for candidate in candidates {
            let entry = self.entries.get(&candidate.path);
            let is_output = entry.is_some_and(|entry| entry.kind == LentKind::Build);
            if !is_output || candidate.kind != LentKind::Build {
                continue;
            }
            let taint = candidate
                .baked_env_file(&env_files)
                .or_else(|| candidate.copied_source(&ignored_sources));
            if let Some(taint) = taint {
                self.entries.remove(&candidate.path);
                self.withheld.insert(candidate.path.clone(), taint.clone());
            }
        }
    }

    fn covers(&self, path: &str) -> bool {
        self.entries.contains_key(path)
            || folders_above(path).any(|(folder, _)| self.entries.contains_key(folder))
    }

    fn first_inside(&self, folder: &str) -> Option<&String> {
        let start = format!("{folder}/");
        let after = (Bound::Included(start.as_str()), Bound::Unbounded);
        let (path, _) = self.entries.range::<str, _>(after).next()?;
        path.starts_with(&start).then_some(path)
    }

    /// The lent paths of one kind.
    pub fn paths_of(&self, kind: LentKind) -> impl Iterator<Item = &str> {
        let entries = self.entries.iter();
        entries
            .filter(move |(_, entry)| entry.kind == kind)
            .map(|(path, _)| path.as_str())
    }

    /// Whether a lent path has this name in a folder.
    pub fn has(&self, folder: &str, name: &str) -> bool {
        self.entries.contains_key(&join(folder, name))
    }

    /// The loan's share of the workspace, with one item for each kind.
    pub fn copies(&self, machine: &Machine) -> Vec<LentFiles> {
        let mut by_kind = BTreeMap::new();
        for (path, entry) in &self.entries {
            let files = by_kind.entry(entry.kind).or_insert_with(|| LentFiles {
                kind: entry.kind,
                root: machine.workspace.clone(),
                entries: Vec::new(),
                left_out: Vec::new(),
            });
            files.entries.push(path.into());
            let left_out: BTreeSet<_> = entry.left_out.iter().cloned().collect();
            files.left_out.extend(left_out);
        }
        by_kind.into_values().collect()
    }

    /// The ignored paths that are not lent. A folder stands for all that is in it.
    pub fn stayed_home(&self, listing: &Listing) -> Vec<PathBuf> {
        let mut stayed = BTreeSet::new();
        for path in &listing.ignored {
            let is_listed = folders_above(path).any(|(folder, _)| stayed.contains(folder));
            if !is_listed && !self.covers(path) && self.first_inside(path).is_none() {
                stayed.insert(path.as_str());
            }
        }
        stayed.into_iter().map(PathBuf::from).collect()
    }

    /// A sentence for each file that kept build output home.
    pub fn warnings(&self) -> Vec<String> {
        let mut outputs_by_taint: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (output, taint) in &self.withheld {
            outputs_by_taint.entry(taint).or_default().push(output);
        }
        let mut warnings = Vec::new();
        for (taint, outputs) in outputs_by_taint {
            warnings.push(format!(
                "Build output may hold the contents of {taint}, so it stays home and the box has \
                 to build it again: {}.",
                crate::summary::first_few(&outputs)
            ));
        }
        warnings
    }
}

impl Candidate<'_> {
    /// A `.env` file in, above or below the package, if the package's build may read one.
    fn baked_env_file<'a>(&self, env_files: &[&'a String]) -> Option<&'a String> {
        let env_file = env_files.iter().find(|path| {
            let (folder, _) = split_name(path);
            is_within(self.package_folder, folder) || is_within(folder, self.package_folder)
        })?;
        let is_read = match self.packages.ecosystem.bakes_env {
            BakesEnv::Always => true,
            BakesEnv::IfMentioned(words) => words.iter().any(|word| self.packages.mentions(word)),
        };
        is_read.then_some(*env_file)
    }

    /// A file under the package's `src` that stays home, if the package's build copies those.
    fn copied_source<'a>(&self, ignored_sources: &[&'a String]) -> Option<&'a String> {
        if !self.packages.ecosystem.copies_sources {
            return None;
        }
        let sources = join(self.package_folder, "src");
        let mut paths = ignored_sources.iter().copied();
        paths.find(|path| is_within(path, &sources))
    }
}

/// The matches between an ignored path and the row's folders. The path may be such a folder, lie
/// in one or hold one.
fn folder_candidates<'a>(
    listing: &Listing,
    packages: &'a Packages,
    path: &'a str,
) -> Vec<Candidate<'a>> {
    let mut candidates = Vec::new();
    for (base, rest) in folders_above(path) {
        let is_package = packages.folders.contains(base);
        for rule in packages.ecosystem.folders {
            if !is_package && !rule.is_anywhere {
                continue;
            }
            for folder in matching_folders(packages, base, rest, rule.pattern) {
                if !has_marker(listing, packages, &folder, rule)
                    || is_source_folder(listing, &folder, rule)
                {
                    continue;
                }
                let lent = if folder.len() > path.len() {
                    &folder
                } else {
                    path
                };
                candidates.push(Candidate {
                    path: lent.to_owned(),
                    folder: Some((folder, rule)),
                    kind: rule.kind,
                    packages,
                    package_folder: base,
                });
            }
        }
    }
    candidates
}

/// The paths that match `pattern` from `base`, and that are above, at or below `base/rest`.
fn matching_folders(packages: &Packages, base: &str, rest: &str, pattern: &str) -> Vec<String> {
    let mut pairs = pattern.split('/').zip(rest.split('/'));
    if !pairs.all(|(part, name)| files::name_matches(part, name)) {
        return Vec::new();
    }
    let pattern_parts: Vec<&str> = pattern.split('/').collect();
    let names: Vec<&str> = rest.split('/').collect();
    if names.len() >= pattern_parts.len() {
        return vec![join(base, &names[..pattern_parts.len()].join("/"))];
    }

    let ignored_folder = packages.path_of(&join(base, rest));
    let inner_pattern = pattern_parts[names.len()..].join("/");
    let root = packages.path_of("");
    let mut inner = files::expand_relative(&root, &ignored_folder, &[&inner_pattern]);
    inner.retain(|path| {
        !path
            .ancestors()
            .skip(1)
            .any(|above| root.join(above).is_symlink())
    });
    inner
        .iter()
        .map(|path| path.display().to_string())
        .collect()
}

/// A tracked marker does not count. With one, a repository could pass any folder off as a build's.
fn has_marker(listing: &Listing, packages: &Packages, folder: &str, rule: &Folder) -> bool {
    let Some(marker) = rule.marker else {
        return true;
    };
    let marker = join(folder, marker);
    listing.is_ignored(&marker) && files::is_present(&packages.path_of(&marker))
}

/// Whether a folder with an everyday name, such as `lib` or `vendor`, holds the project's own files.
/// What git ignores among those is as likely a key or a local setting.
fn is_source_folder(listing: &Listing, folder: &str, rule: &Folder) -> bool {
    let has_everyday_name = rule.kind == LentKind::Build || !rule.is_anywhere;
    has_everyday_name && listing.has_files_in(folder)
}

fn file_candidate<'a>(packages: &'a Packages, path: &'a str) -> Option<Candidate<'a>> {
    let (_, name) = split_name(path);
    let kind = if files::name_matches_any(packages.ecosystem.generated_files, name) {
        LentKind::Generated
    } else if files::name_matches_any(packages.ecosystem.build_files, name) {
        LentKind::Build
    } else {
        return None;
    };
    let package_folder = packages.folder_holding(path)?;
    if packages.path_of(path).is_dir() {
        return None;
    }
    Some(Candidate {
        path: path.to_owned(),
        folder: None,
        kind,
        packages,
        package_folder,
    })
}

/// What stays home of the top level of any lent folder: a repository, likely secrets, and what the
/// user has excluded.
fn private_children(machine: &Machine, folder: &str, excluded: &Excluded<'_>) -> Vec<PathBuf> {
    let absolute = machine.workspace.join(folder);
    if absolute.is_symlink() {
        return Vec::new();
    }
    let mut children: Vec<PathBuf> = excluded.named_inside(folder).collect();
    for name in files::list_names(&absolute) {
        let child = join(folder, &name);
        // A package may have any name, such as `process.env`.
        let is_secret = has_secret_name(name.as_bytes()) && !absolute.join(&name).is_dir();
        if name == ".git" || is_secret || excluded.covers(&child) {
            children.push(child.into());
        }
    }
    children
}

fn is_env_file(path: &str) -> bool {
    let (_, name) = split_name(path);
    name.contains(".env") && has_secret_name(name.as_bytes())
}
