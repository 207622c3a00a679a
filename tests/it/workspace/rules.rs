//! What travels, what stays home, and the limits.

use gateway_config::workspace::SyncRules;
use outrigger_protocol::ids::SessionId;

use super::{
    random::Editor,
    site::{STAMP, Site, Trip, names, noise, says, unwatched},
};

const KEY: &str = r"printf -- '-----BEGIN OPENSSH PRIVATE KEY-----\nx\n'";

#[tokio::test]
async fn ignore_files_mean_what_they_mean_to_git() {
    const NAMES: [&str; 8] = ["a", "ab", "b.c", "{a,b}", "[a]", "a ", "#a", "!B"];
    const PARTS: [&str; 18] = [
        "a",
        "ab",
        "*",
        "**",
        "a*",
        "*.c",
        "?",
        "[a-b]*",
        "[!a]*",
        "{a,b}",
        r"\[a]",
        r"a\ ",
        r"\#a",
        r"\!B",
        "[[:punct:]]*",
        "a**b",
        "[",
        "[]a]",
    ];
    let site = Site::new().await;
    let project = site.git("");
    for (number, name) in NAMES.iter().enumerate() {
        for below in NAMES.iter().map(|below| format!("{name}/{below}")) {
            project.write(
                if number % 2 == 0 {
                    below
                } else {
                    format!("{below}/{}", NAMES[number / 2])
                },
                "",
            );
        }
    }
    for seed in 0..25 {
        let mut editor = Editor::new(seed);
        for file in [".gitignore", "ab/.gitignore", ".git/info/exclude"] {
            let mut line = |_| {
                let parts: Vec<_> = (0..=editor.pick(5) / 2)
                    .map(|_| PARTS[editor.pick(PARTS.len())])
                    .collect();
                let start = ["", "", "/", "!", "!/"][editor.pick(5)];
                let end = ["\n", "\n", "/\n", "\r\n", "  \n"][editor.pick(5)];
                format!("{start}{}{end}", parts.join("/"))
            };
            project.write(
                file,
                ["\u{feff}".into(), (0..4).map(&mut line).collect::<String>()]
                    .concat()
                    .trim_start_matches(|c| c == '\u{feff}' && file != ".gitignore"),
            );
        }
        let listed = project.git([
            "ls-files",
            "-z",
            "--cached",
            "--others",
            "--exclude-standard",
        ]);
        let mut expected: Vec<_> = listed
            .split_terminator('\0')
            .map(std::path::PathBuf::from)
            .collect();
        expected.sort();
        let near = site.near("s", &project.path, &SyncRules::default()).await;
        assert_eq!(
            outrigger_tests::rig::tree(&near.files.path)
                .into_keys()
                .collect::<Vec<_>>(),
            expected
        );
    }
}

#[tokio::test]
async fn tracked_files_travel_both_ways_whatever_they_are_called() {
    let script =
        "mkdir -p lib/target fixtures/node_modules build; printf '*.log\\nbuild/\\n' > .gitignore
        touch lib/target/x.rs fixtures/node_modules/y.js forced.log build/kept build/junk junk.log
        git add -A; git add -f forced.log build/kept; git commit -qm Files";
    let trip = Trip::git(script).await;
    let tracked = [
        ".gitignore",
        "README.md",
        "build/kept",
        "fixtures/node_modules/y.js",
        "forced.log",
        "lib/target/x.rs",
        "src/lib.txt",
    ];
    assert_eq!(names(&trip.far), tracked);
    trip.turn("for f in $(git ls-files); do echo '# edited' >> $f; done; echo x | tee build/added > build/junk; git add -f build/added").await;
    assert!(
        tracked
            .iter()
            .all(|file| trip.near.files.read(file).ends_with("# edited\n"))
    );
    assert_eq!(
        (
            trip.near.files.has("build/added"),
            trip.near.files.has("build/junk")
        ),
        (true, false)
    );
}

#[tokio::test]
async fn a_file_that_becomes_ignored_is_not_taken_for_deleted() {
    let mut trip = Trip::git("mkdir notes; echo mine > notes/a").await;
    trip.turn("echo notes > .gitignore").await;
    // A new server knows nothing of earlier scans.
    trip.far.reconnect().await;
    trip.turn("echo more >> notes/a; echo new > notes/b").await;
    assert_eq!(
        (
            trip.near.files.read("notes/a"),
            trip.near.files.has("notes/b")
        ),
        ("mine\nmore\n".into(), false)
    );
    trip.turn("rm -r notes").await;
    assert!(!trip.near.files.has("notes"));
}

#[tokio::test]
async fn secrets_stay_home_unless_tracked_or_included() {
    let script = format!(
        "echo t > .env.tracked; git add -A; git commit -qm T; echo k | tee .env .env.local .env.example .env.wanted > src/id_rsa
        {KEY} > deploy-key; echo '# -----BEGIN PRIVATE KEY-----' > parser.py; echo .env.wanted > .worktreeinclude"
    );
    let trip = Trip::git(&script).await;
    let travelled = [
        ".env.example",
        ".env.tracked",
        ".env.wanted",
        ".worktreeinclude",
        "README.md",
        "parser.py",
        "src/lib.txt",
    ];
    assert_eq!(names(&trip.far), travelled);
    says(
        &trip.near.notices,
        &["secrets", ".env, .env.local, src/id_rsa"],
    );
    says(&trip.near.notices, &["secrets", "deploy-key"]);

    // The agent's own come back and go out again, but one dropped into the anchor does not.
    trip.turn("echo agent > .env").await;
    trip.near.files.write("src/.env", "user");
    let other = trip.site.far("other").await;
    says(
        trip.near.send(&other).await.notices,
        &["secrets", "src/.env"],
    );
    assert_eq!(
        (other.read(".env"), other.has("src/.env")),
        ("agent\n".into(), false)
    );
    assert_eq!(trip.near.send(&other).await.notices, [""; 0]);
}

#[tokio::test]
async fn include_and_exclude_rules_are_frozen_and_hold_both_ways() {
    let site = Site::new().await;
    let project = site.git(
        "mkdir -p out/gen data; printf 'out/\\n*.cfg\\n' > .gitignore; echo big > data/tracked; git add -A; git commit -qm Data
        touch out/gen/a out/b local.cfg data/loose; printf '\\357\\273\\277local.cfg\\r\\n' > .worktreeinclude",
    );
    let rules = SyncRules {
        include: vec!["out/gen/".into()],
        exclude: vec!["/data".into()],
        ..SyncRules::default()
    };
    let trip = site.trip_with(project, &rules).await;
    assert_eq!(
        names(&trip.far),
        [
            ".gitignore",
            ".worktreeinclude",
            "README.md",
            "local.cfg",
            "out/gen/a",
            "src/lib.txt"
        ]
    );
    says(
        &trip.near.notices,
        &["still in the history", "data/tracked"],
    );
    trip.turn(
        "echo '*' > .worktreeinclude; git add -A; git commit -qm All; mkdir data; touch data/new out/gen/c out/d",
    )
    .await;
    assert_eq!(
        ["out/gen/c", "out/d", "data"].map(|path| trip.near.files.has(path)),
        [true, false, false]
    );
    assert_eq!(
        trip.project.git(["show", "outrigger/s:data/tracked"]),
        "big"
    );
}

#[tokio::test]
async fn a_plain_folder_travels_whole_apart_from_git_metadata_and_pipes() {
    let trip =
        Trip::plain("echo '*' > .gitignore; git init -q nested; echo x > nested/x; mkfifo pipe")
            .await;
    assert_eq!(
        (names(&trip.far), trip.far.has("nested/.git")),
        (names(&trip.project), false)
    );
    says(&trip.near.notices, &["nested repositories", "nested/.git"]);
    says(&trip.near.notices, &["pipes", "pipe"]);
}

#[tokio::test]
async fn the_gateways_own_home_is_left_out_of_a_folder_that_holds_it() {
    let site = Site::new().await;
    site.rig.plain_project("app");
    let near = site
        .near("s", &site.rig.scratch.path(""), &SyncRules::default())
        .await;
    assert_eq!(
        (near.files.has("user/app/README.md"), near.files.has("home")),
        (true, false)
    );
    says(
        near.anchor.checkpoint(STAMP).await.unwrap().notices,
        &["own home"],
    );
}

#[tokio::test]
async fn a_folder_over_the_limits_is_refused_by_name_before_anything_is_stored() {
    let site = Site::new().await;
    let project = site.git("mkdir many; cd many; for i in $(seq 8); do seq 100 > $i; done");
    let rules = SyncRules {
        max_files: 10,
        ..SyncRules::default()
    };
    assert!(gateway_anchor::survey(&project.path, &rules).await.is_ok());
    for (rules, setting) in [
        (
            SyncRules {
                max_files: 9,
                ..rules.clone()
            },
            "max_files",
        ),
        (
            SyncRules {
                max_bytes: 1000,
                ..rules
            },
            "max_bytes",
        ),
    ] {
        let error = gateway_anchor::survey(&project.path, &rules)
            .await
            .err()
            .unwrap();
        says([error.to_string()], &[setting, "in many", "sync.exclude"]);
    }
}

#[tokio::test]
async fn an_oversized_file_is_named_and_holds_the_box_but_no_other_file() {
    let site = Site::new().await;
    let project = site.git("seq 1000 > big");
    let rules = SyncRules {
        max_file_bytes: 1000,
        max_files: 6,
        ..SyncRules::default()
    };
    let trip = site.trip_with(project, &rules).await;
    says(&trip.near.notices, &["max_file_bytes", "big"]);
    trip.far.write("README.md", noise(2000, 1));
    trip.far.write("small", "fine");
    says(trip.collect().await.held, &["over the limits", "README.md"]);
    assert_eq!(
        (
            trip.near.files.read("README.md"),
            trip.near.files.read("small")
        ),
        ("hello\n".into(), "fine".into())
    );
    trip.near.files.write("from-anchor", "");
    trip.send().await;
    assert_eq!(
        trip.far.sh("wc -c < README.md"),
        "2000\n",
        "the only copy is not overwritten"
    );

    trip.far.sh("echo shrunk > README.md; touch 1 2 3 4 5");
    says(trip.collect().await.held, &["over the limits", "3"]);
    assert_eq!(
        names(&trip.near.files),
        ["1", "2", "README.md", "from-anchor", "small", "src/lib.txt"]
    );
    trip.turn("rm 3 4 5").await;
}

#[tokio::test]
async fn creating_and_deleting_can_be_repeated() {
    let site = Site::new().await;
    let project = site.git("");
    let id = SessionId::random();
    let folder = site.rig.home().join("workspaces").join(id.to_string());
    site.rig
        .scratch
        .write(&folder.join("tree/left-by-a-crash"), "");
    assert!(site.anchors.open(id).await.unwrap().is_none());
    for _ in 0..2 {
        let survey = gateway_anchor::survey(&project.path, &SyncRules::default())
            .await
            .unwrap();
        let anchor = site
            .anchors
            .create(id, "odd name..", survey, unwatched())
            .await
            .unwrap();
        assert_eq!(
            (anchor.branch(), names(&site.rig.folder(anchor.root()))),
            (Some("outrigger/odd-name--"), names(&project))
        );
    }
    for _ in 0..2 {
        site.anchors.delete(id).await.unwrap();
        assert!(!folder.exists() && site.anchors.open(id).await.unwrap().is_none());
    }
}
