//! Where a box's group goes, on folders that are laid out like each version's hierarchy.

use std::{env, process};

use super::*;

struct Hierarchy(PathBuf);

impl Hierarchy {
    fn with(name: &str, files: &[(&str, &str)]) -> Self {
        let root = env::temp_dir().join(format!("cgroups-{}-{name}", process::id()));
        for (path, content) in files {
            let path = root.join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        Self(root)
    }

    fn memory(&self, listing: &str) -> Membership {
        Membership::find(&self.0, listing, Controller::Memory).unwrap()
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.0.join(path)).unwrap()
    }
}

impl Drop for Hierarchy {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).ok();
    }
}

#[test]
fn under_version_1_a_box_goes_below_its_maker_and_inherits_the_lowest_limit() {
    let files = [
        ("memory/a/memory.limit_in_bytes", "500\n"),
        ("memory/a/b/memory.limit_in_bytes", "900\n"),
    ];
    let hierarchy = Hierarchy::with("v1", &files);
    let membership = hierarchy.memory("8:pids:/\n4:memory:/a/b\n0::/c\n");
    assert_eq!(membership.inherited_limit(), 500);
    assert_eq!(
        membership.place_for_box().unwrap(),
        hierarchy.0.join("memory/a/b")
    );
    assert!(Membership::find(&hierarchy.0, "4:memory:/../x\n", Controller::Memory).is_none());
}

#[test]
fn under_version_2_a_box_goes_beside_its_maker_unless_that_escapes_a_limit() {
    let files = [
        ("cgroup.controllers", "memory pids\n"),
        ("cgroup.subtree_control", "memory pids\n"),
        ("apps/cgroup.subtree_control", ""),
        ("apps/free/memory.max", "max\n"),
        ("apps/held/memory.max", "1000\n"),
    ];
    let hierarchy = Hierarchy::with("v2", &files);
    let apps = hierarchy.0.join("apps");
    assert_eq!(
        hierarchy.memory("0::/\n").place_for_box().unwrap(),
        hierarchy.0
    );
    assert_eq!(hierarchy.memory("0::/apps/held\n").place_for_box(), None);

    let free = hierarchy.memory("0::/apps/free\n");
    if rustix::process::geteuid().is_root() {
        assert_eq!(
            free.place_for_box(),
            None,
            "root owns groups that are not its to use"
        );
        rustix::fs::setxattr(
            &apps,
            "user.delegate",
            b"1",
            rustix::fs::XattrFlags::empty(),
        )
        .unwrap();
    }
    assert_eq!(free.place_for_box().unwrap(), apps);
    assert_eq!(hierarchy.read("apps/cgroup.subtree_control"), "+memory");
}

#[test]
fn under_version_2_a_box_is_limited_kept_from_swap_and_joined() {
    let names = ["box/memory.max", "box/memory.swap.max", "box/cgroup.procs"];
    let mut files = names.map(|name| (name, "")).to_vec();
    files.push(("cgroup.controllers", "memory\n"));
    files.push(("box/memory.events", "oom 3\noom_kill 2\noom_group_kill 0\n"));
    let hierarchy = Hierarchy::with("join", &files);
    let group = hierarchy.0.join("box");

    let mechanism = join(&hierarchy.memory("0::/\n"), &group, 4096);
    assert_eq!(mechanism, Some(Mechanism::CgroupV2));
    assert_eq!(names.map(|name| hierarchy.read(name)), ["4096", "0", "0"]);
    let groups = vec![group];
    assert_eq!(BoxCgroups { groups }.memory_kills(), 2);
}
