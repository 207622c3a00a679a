//! What travels, what stays home, and the limits.

use gateway_config::workspace::SyncRules;
use outrigger_protocol::ids::SessionId;

use super::{
    anchor_rig::{AnchorRig, RoundTrip, STAMP, assert_says, names, no_progress, noise},
    random::RandomEditor,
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
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.git("");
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
        let mut editor = RandomEditor::new(seed);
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
        let gateway_side = anchor_rig
            .gateway_side("s", &project.path, &SyncRules::default())
            .await;
        assert_eq!(
            outrigger_tests::rig::tree(&gateway_side.files.path)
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
        touch lib/target/x.rs fixtures/node_modules/y.js forced.log build/kept build/junk \
        junk.log
        git add -A; git add -f forced.log build/kept; git commit -qm Files";
    let trip = RoundTrip::git(script).await;
    let tracked = [
        ".gitignore",
        "README.md",
        "build/kept",
        "fixtures/node_modules/y.js",
        "forced.log",
        "lib/target/x.rs",
        "src/lib.txt",
    ];
    assert_eq!(names(&trip.box_side), tracked);
    trip.turn(
        "for f in $(git ls-files); do echo '# edited' >> $f; done; \
        echo x | tee build/added > build/junk; git add -f build/added",
    )
    .await;
    assert!(
        tracked
            .iter()
            .all(|file| trip.gateway_side.files.read(file).ends_with("# edited\n"))
    );
    assert_eq!(
        (
            trip.gateway_side.files.has("build/added"),
            trip.gateway_side.files.has("build/junk")
        ),
        (true, false)
    );
}

#[tokio::test]
async fn a_file_that_becomes_ignored_is_not_taken_for_deleted() {
    let mut trip = RoundTrip::git("mkdir notes; echo mine > notes/a").await;
    trip.turn("echo notes > .gitignore").await;
    // A new server knows nothing of earlier scans.
    trip.box_side.reconnect().await;
    trip.turn("echo more >> notes/a; echo new > notes/b").await;
    assert_eq!(
        (
            trip.gateway_side.files.read("notes/a"),
            trip.gateway_side.files.has("notes/b")
        ),
        ("mine\nmore\n".into(), false)
    );
    trip.turn("rm -r notes").await;
    assert!(!trip.gateway_side.files.has("notes"));
}

#[tokio::test]
async fn secrets_stay_home_unless_tracked_or_included() {
    let script = format!(
        "echo t > .env.tracked; git add -A; git commit -qm T; \
        echo k | tee .env .env.local .env.example .env.wanted > src/id_rsa
        {KEY} > deploy-key; echo '# -----BEGIN PRIVATE KEY-----' > parser.py; \
        echo .env.wanted > .worktreeinclude"
    );
    let trip = RoundTrip::git(&script).await;
    let travelled = [
        ".env.example",
        ".env.tracked",
        ".env.wanted",
        ".worktreeinclude",
        "README.md",
        "parser.py",
        "src/lib.txt",
    ];
    assert_eq!(names(&trip.box_side), travelled);
    assert_says(
        &trip.gateway_side.notices,
        &["secrets", ".env, .env.local, src/id_rsa"],
    );
    assert_says(&trip.gateway_side.notices, &["secrets", "deploy-key"]);

    // The agent's own come back and go out again, but one dropped into the anchor does not.
    trip.turn("echo agent > .env").await;
    trip.gateway_side.files.write("src/.env", "user");
    let other = trip.anchor_rig.box_side("other").await;
    assert_says(
        trip.gateway_side.send(&other).await.notices,
        &["secrets", "src/.env"],
    );
    assert_eq!(
        (other.read(".env"), other.has("src/.env")),
        ("agent\n".into(), false)
    );
    assert_eq!(trip.gateway_side.send(&other).await.notices, []);
}

#[tokio::test]
async fn include_and_exclude_rules_are_frozen_and_hold_both_ways() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.git(
        "mkdir -p out/gen data; printf 'out/\\n*.cfg\\n' > .gitignore; \
        echo big > data/tracked; git add -A; git commit -qm Data
        touch out/gen/a out/b local.cfg data/loose; \
        printf '\\357\\273\\277local.cfg\\r\\n' > .worktreeinclude",
    );
    let rules = SyncRules {
        include: vec!["out/gen/".into()],
        exclude: vec!["/data".into()],
        ..SyncRules::default()
    };
    let trip = anchor_rig.trip_with(project, &rules).await;
    assert_eq!(
        names(&trip.box_side),
        [
            ".gitignore",
            ".worktreeinclude",
            "README.md",
            "local.cfg",
            "out/gen/a",
            "src/lib.txt"
        ]
    );
    assert_says(
        &trip.gateway_side.notices,
        &["still in the history", "data/tracked"],
    );
    trip.turn(
        "echo '*' > .worktreeinclude; git add -A; git commit -qm All; mkdir data; \
        touch data/new out/gen/c out/d",
    )
    .await;
    assert_eq!(
        ["out/gen/c", "out/d", "data"].map(|path| trip.gateway_side.files.has(path)),
        [true, false, false]
    );
    assert_eq!(
        trip.project.git(["show", "outrigger/s:data/tracked"]),
        "big"
    );
}

#[tokio::test]
async fn a_plain_folder_travels_whole_apart_from_git_metadata_and_pipes() {
    let trip = RoundTrip::plain(
        "echo '*' > .gitignore; git init -q nested; echo x > nested/x; mkfifo pipe",
    )
    .await;
    assert_eq!(
        (names(&trip.box_side), trip.box_side.has("nested/.git")),
        (names(&trip.project), false)
    );
    assert_says(
        &trip.gateway_side.notices,
        &["nested repositories", "nested/.git"],
    );
    assert_says(&trip.gateway_side.notices, &["pipes", "pipe"]);
}

#[tokio::test]
async fn the_gateways_own_home_is_left_out_of_a_folder_that_holds_it() {
    let anchor_rig = AnchorRig::new().await;
    anchor_rig.rig.plain_project("app");
    let gateway_side = anchor_rig
        .gateway_side("s", &anchor_rig.rig.scratch.path(""), &SyncRules::default())
        .await;
    assert_eq!(
        (
            gateway_side.files.has("user/app/README.md"),
            gateway_side.files.has("home")
        ),
        (true, false)
    );
    assert_says(
        gateway_side.anchor.checkpoint(STAMP).await.unwrap().notices,
        &["own home"],
    );
}

#[tokio::test]
async fn a_folder_over_the_limits_is_refused_by_name_before_anything_is_stored() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.git("mkdir many; cd many; for i in $(seq 8); do seq 100 > $i; done");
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
        assert_says([error.to_string()], &[setting, "in many", "sync.exclude"]);
    }
}

#[tokio::test]
async fn an_oversized_file_is_named_and_holds_the_box_but_no_other_file() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.git("seq 1000 > big");
    let rules = SyncRules {
        max_file_bytes: 1000,
        max_files: 6,
        ..SyncRules::default()
    };
    let trip = anchor_rig.trip_with(project, &rules).await;
    assert_says(&trip.gateway_side.notices, &["max_file_bytes", "big"]);
    trip.box_side.write("README.md", noise(2000, 1));
    trip.box_side.write("small", "fine");
    assert_says(
        trip.collect().await.uncollected_files,
        &["over the limits", "README.md"],
    );
    assert_eq!(
        (
            trip.gateway_side.files.read("README.md"),
            trip.gateway_side.files.read("small")
        ),
        ("hello\n".into(), "fine".into())
    );
    trip.gateway_side.files.write("from-anchor", "");
    trip.send().await;
    assert_eq!(
        trip.box_side.sh("wc -c < README.md"),
        "2000\n",
        "the only copy is not overwritten"
    );

    trip.box_side.sh("echo shrunk > README.md; touch 1 2 3 4 5");
    assert_says(
        trip.collect().await.uncollected_files,
        &["over the limits", "3"],
    );
    assert_eq!(
        names(&trip.gateway_side.files),
        ["1", "2", "README.md", "from-anchor", "small", "src/lib.txt"]
    );
    trip.turn("rm 3 4 5").await;
}

#[tokio::test]
async fn creating_and_deleting_can_be_repeated() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.git("");
    let id = SessionId::random();
    let folder = anchor_rig
        .rig
        .home()
        .join("workspaces")
        .join(id.to_string());
    anchor_rig
        .rig
        .scratch
        .write(&folder.join("tree/left-by-a-crash"), "");
    assert!(anchor_rig.anchors.open(id).await.unwrap().is_none());
    for _ in 0..2 {
        let survey = gateway_anchor::survey(&project.path, &SyncRules::default())
            .await
            .unwrap();
        let anchor = anchor_rig
            .anchors
            .create(id, "odd name..", survey, no_progress())
            .await
            .unwrap();
        assert_eq!(
            (
                anchor.branch(),
                names(&anchor_rig.rig.folder(anchor.root()))
            ),
            (Some("outrigger/odd-name--"), names(&project))
        );
    }
    for _ in 0..2 {
        anchor_rig.anchors.delete(id).await.unwrap();
        assert!(!folder.exists() && anchor_rig.anchors.open(id).await.unwrap().is_none());
    }
}
