//! How lent files behave in a box.

mod host;
mod snapshots;

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use futures_util::future::join_all;
use outrigger_tests::rig::{Account, tree};

use self::host::{Host, Loan};

/// Prints how many overlays the box has.
const COUNT_OVERLAYS: &str = "grep -c 'lowerdir=layer/' /proc/mounts || true";

/// A home with a checkout, a toolchain and a cache in it, and another cache outside it.
struct Lender {
    home: PathBuf,
    app: PathBuf,
    outside: PathBuf,
    loan: Loan,
}

impl Lender {
    fn new(host: &Host) -> Self {
        let home = host.rig.scratch.user_home();
        let app = home.join("my app: a,b\\c");
        let outside = host.rig.scratch.path("outside");
        let files = [
            (app.join("node_modules/pad/index.js"), "pad\n"),
            (app.join("node_modules/.token"), "private\n"),
            (app.join("web/node_modules/ui/index.js"), "ui\n"),
            (app.join(".env"), "private\n"),
            (home.join("diary"), "private\n"),
            (home.join(".tool/bin/greet"), "#!/bin/sh\necho greetings\n"),
            (home.join(".cache/packages/wanted"), "wanted\n"),
            (home.join(".cache/packages/other"), "private\n"),
            (outside.join("mod/lib@v1/lib.go"), "lib\n"),
            (outside.join("credentials"), "private\n"),
        ];
        for (path, text) in &files {
            host.write(path, text);
        }
        let set_mode = |path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
        set_mode(home.join(".tool/bin/greet"), 0o755).unwrap();
        set_mode(outside.join("mod/lib@v1"), 0o555).unwrap();
        let built_at = UNIX_EPOCH + Duration::new(1_500_000_000, 123);
        for name in ["node_modules/pad/index.js", "web/node_modules/ui"] {
            let file = File::open(app.join(name)).unwrap();
            file.set_modified(built_at).unwrap();
        }

        let loan = Loan::new(&app, &home)
            .with("entry", "node_modules")
            .with("entry", "web/node_modules")
            .with("left-out", "node_modules/.token")
            .with("root", home.join(".cache"))
            .with("entry", "packages/wanted")
            .with("root", &outside)
            .with("entry", "mod")
            .with("toolchain", home.join(".tool/bin/greet"))
            .with("link", home.join(".local/bin/greet"))
            .with("target", "../../.tool/bin/greet")
            .with("link", "/opt/tool")
            .with("target", home.join(".tool"))
            .with("file", home.join(".config/tool/settings"))
            .with("text", "made\n");
        Self {
            home,
            app,
            outside,
            loan,
        }
    }
}

async fn a_box_has_its_loan_and_the_lender_never_changes(account: Account, overlay: &str) {
    let host = Host::new(account).await;
    let Lender {
        home,
        app,
        outside,
        loan,
    } = Lender::new(&host);
    let before = (tree(&home), tree(&outside));
    let answer = host.up("one", &loan, &[overlay]).await;
    assert_eq!(host.up("one", &loan, &[overlay]).await, answer);

    let outside_name = outside.display();
    let look = format!(
        "echo $HOME; cat node_modules/pad/index.js web/node_modules/ui/index.js ~/.cache/packages/wanted \
             {outside_name}/mod/lib@v1/lib.go ~/.config/tool/settings
         ~/.local/bin/greet; /opt/tool/bin/greet
         stat -c %.9Y node_modules/pad/index.js web/node_modules/ui
         grep -rl private ~ {outside_name} || echo nothing private
         chmod 777 ~/.tool/bin/greet 2>/dev/null || echo read-only
         {COUNT_OVERLAYS}"
    );
    let overlays = if overlay == "overlay=true" { 3 } else { 0 };
    let expected = format!(
        "{}\npad\nui\nwanted\nlib\nmade\ngreetings\ngreetings\n1500000000.000000123\n\
         1500000000.000000123\nnothing private\nread-only\n{overlays}\n",
        home.display()
    );
    assert_eq!(host.sh("one", &app, &look).await, expected);

    let work = format!(
        "git init -q; echo source > web/page; git add web/page; git mv web site
         rm -rf node_modules; mkdir node_modules; echo own > node_modules/new
         echo more >> ~/.cache/packages/wanted; chmod -R u+w {outside_name}; rm -r {outside_name}/mod"
    );
    host.sh("one", &app, &work).await;
    host.up("two", &loan, &[overlay]).await;
    assert_eq!(host.sh("two", &app, &look).await, expected);
    assert_eq!((tree(&home), tree(&outside)), before);

    // An install at home reaches only the boxes that are made after it.
    host.write(&app.join("node_modules/pad/index.js"), "PAD\n");
    host.up("three", &loan, &[overlay]).await;
    let pad = "cat node_modules/pad/index.js";
    assert_eq!(host.sh("three", &app, pad).await, "PAD\n");
    assert_eq!(host.sh("two", &app, pad).await, "pad\n");
    host.sandbox("down", "two", &[]).await;

    host.reboot("one", &[]).await;
    let kept = "ls -A node_modules; cat site/node_modules/ui/index.js ~/.cache/packages/wanted; ~/.local/bin/greet";
    assert_eq!(
        host.sh("one", &app, kept).await,
        "new\nui\nwanted\nmore\ngreetings\n"
    );

    host.sandbox("down", "one", &[]).await;
    host.sandbox("down", "three", &[]).await;
    assert_eq!(fs::read_dir(host.path("boxes")).unwrap().count(), 0);
    assert_eq!(copies_of("pad/index.js", &host.path("layers")), 1);
}

fn copies_of(name: &str, folder: &Path) -> usize {
    let files = tree(folder).into_keys();
    files.filter(|path| path.ends_with(name)).count()
}

#[tokio::test]
async fn a_box_of_the_current_account_has_its_loan_through_overlays() {
    a_box_has_its_loan_and_the_lender_never_changes(Account::Current, "overlay=true").await;
}

#[tokio::test]
async fn a_box_of_an_ordinary_account_has_its_loan_through_overlays() {
    a_box_has_its_loan_and_the_lender_never_changes(Account::Ordinary, "overlay=true").await;
}

#[tokio::test]
async fn a_box_has_its_loan_as_a_copy_when_overlays_are_off() {
    a_box_has_its_loan_and_the_lender_never_changes(Account::Ordinary, "overlay=false").await;
}

#[tokio::test]
async fn a_box_gets_a_copy_on_a_file_system_that_has_no_overlays() {
    let host = Host::new(Account::Current).await;
    let Lender { app, loan, .. } = Lender::new(&host);
    let boxes = host.path("boxes");
    host.rig.scratch.make_dir(&boxes);

    // The mount is seen only in this namespace, so the box is looked at through its first process.
    let script = r#"mount -t ramfs none "$BOXES" && "$@" &&
        first=$(sed -n 's/.*"child-pid": *\([0-9]*\).*/\1/p' "$BOXES/one/info") &&
        cat "/proc/$first/root$APP/node_modules/pad/index.js" &&
        ! grep lowerdir=layer/ "/proc/$first/mounts""#;
    let mut up = host.rig.scratch.command("unshare");
    if !rustix::process::geteuid().is_root() {
        up.args(["--map-current-user", "--keep-caps"]);
    }
    up.args(["--mount", "sh", "-c", script, "sh"]);
    up.args(["setpriv", "--ambient-caps=-all"])
        .arg(host.worker());
    up.env("BOXES", &boxes).env("APP", &app);
    host.add_arguments(&mut up, "up", "one", &[]);
    let printed = host.with_loan(up, &loan).await.ok();
    assert!(printed.ends_with("\npad\n"), "{printed}");
}

#[tokio::test]
async fn boxes_that_start_at_once_share_one_layer() {
    let host = Host::new(Account::Current).await;
    let Lender { app, loan, .. } = Lender::new(&host);
    let names = ["a", "b", "c", "d"];
    join_all(names.map(|name| host.up(name, &loan, &[]))).await;

    assert_eq!(copies_of("pad/index.js", &host.rig.home()), 1);
    for name in names {
        let append = format!("echo {name} >> node_modules/pad/index.js; cat node_modules/pad/*");
        assert_eq!(host.sh(name, &app, &append).await, format!("pad\n{name}\n"));
    }
}

#[tokio::test]
async fn the_checkout_keeps_its_path_wherever_it_is() {
    let host = Host::new(Account::Ordinary).await;
    let places = [
        ("home/app", "home/app"),
        ("elsewhere/app", "home/me"),
        ("above", "above/me"),
        ("odd: home/app", "odd: home"),
    ];
    for (index, (app, home)) in places.into_iter().enumerate() {
        let app = host.rig.scratch.path(app);
        let home = host.rig.scratch.path(home);
        host.write(&app.join("deps/lent"), "lent\n");
        host.write(&home.join(".cache/package"), "package\n");
        let loan = Loan::new(&app, &home)
            .with("entry", "deps")
            .with("root", home.join(".cache"))
            .with("entry", "package");

        let name = index.to_string();
        host.up(&name, &loan, &[]).await;
        let look = "cat deps/lent ~/.cache/package; touch new ~/new; pwd -P; cd; pwd -P";
        let expected = format!("lent\npackage\n{}\n{}\n", app.display(), home.display());
        assert_eq!(host.sh(&name, &app, look).await, expected);
    }
}

#[tokio::test]
async fn a_box_starts_again_whatever_has_become_of_its_mount_points_and_its_layer() {
    let host = Host::new(Account::Current).await;
    let Lender {
        home,
        app,
        outside,
        loan,
    } = Lender::new(&host);
    host.up("one", &loan, &[]).await;
    let relink = format!(
        "echo work > kept; mv ~/.tool ~/old; ln -s {} ~/.tool",
        outside.display()
    );
    host.sh("one", &app, &relink).await;

    let before = fs::read_dir(&outside).unwrap().count();
    host.reboot("one", &[]).await;
    assert_eq!(
        host.sh("one", &app, "~/.tool/bin/greet").await,
        "greetings\n"
    );
    assert_eq!(fs::read_dir(&outside).unwrap().count(), before);

    fs::remove_dir_all(home.join(".tool")).unwrap();
    fs::rename(host.path("layers"), host.path("lost")).unwrap();
    host.reboot("one", &[]).await;
    assert_eq!(host.sh("one", &app, "cat kept").await, "work\n");
}

#[tokio::test]
async fn a_box_of_the_first_release_starts_again() {
    let host = Host::new(Account::Current).await;
    let loan = Loan::default().with("home", "/home/box");
    host.up("one", &loan, &[]).await;
    let root = Path::new("/");
    host.sh("one", root, "echo work > ~/kept").await;

    let folder = host.path("boxes/one");
    let newer =
        "loan answer basis state runtime var-tmp etc/hostname etc/machine-id etc/resolv.conf";
    let mut remove = host.rig.scratch.command("rm");
    remove.arg("-r").args(newer.split(' ')).current_dir(folder);
    host.rig.scratch.run(&mut remove);
    host.reboot("one", &[]).await;
    assert_eq!(host.sh("one", root, "cat ~/kept").await, "work\n");
}

#[tokio::test]
async fn a_toolchain_that_holds_the_gateways_files_is_refused() {
    let host = Host::new(Account::Current).await;
    let Lender { home, loan, .. } = Lender::new(&host);
    let private = format!("private={}", home.join(".tool/bin/greet").display());
    let mut up = host.rig.scratch.command(host.worker());
    host.add_arguments(&mut up, "up", "one", &[&private]);
    let refusal = host.with_loan(up, &loan).await;
    refusal.fails_with(&["would open the Gateway's own"]);
    assert!(!host.path("boxes/one").exists());
}
