//! Mistakes in a profile, and the trial box of `doctor`.

use gateway_config::Config;
use gateway_environment::check_config;
use outrigger_tests::{
    plugin::Mishap,
    rig::{Rig, Signal, Sshd, until},
};

use super::{leases::with_plugin, *};

#[test]
fn a_bad_profile_is_named_with_its_line_and_its_fix() {
    let cases = [
        ("docker", "# nothing", 2, "use sandbox, crabbox"),
        ("sandbox", "warm = 1000", 3, "max_workers"),
        ("sandbox", "waive = ['all']", 3, "instance-role"),
        ("sandbox", "path = ['/a:/b']", 3, "each folder"),
        (
            "sandbox",
            "egress.agent = ['https://example.com/']",
            3,
            "example.com",
        ),
        (
            "sandbox",
            "[profiles.p.settings]\nprocesses = 100\nmount = []",
            5,
            "mounts",
        ),
        (
            "sandbox",
            "[profiles.p.settings]\nprocesses = 100\nmounts = 1",
            5,
            "sequence",
        ),
        (
            "sandbox",
            "[profiles.p.settings]\nmounts = ['tools']",
            4,
            "whole path",
        ),
        ("sandbox", "[profiles.p.settings]\nmemory_mib = 1", 4, "256"),
        ("sandbox", "[profiles.p.settings]\nport = 22", 3, "host"),
        (
            "static-ssh",
            "[profiles.p.settings]\nhost = '-oProxyCommand=x'",
            4,
            "host name",
        ),
        (
            "static-ssh",
            "[profiles.p.settings]\nhost = 'spare'\nhost_key = 'SHA256:abc'",
            5,
            ".pub",
        ),
        (
            "command",
            "[profiles.p.settings]\ncommand = ['./plugin']",
            4,
            "whole path",
        ),
        (
            "crabbox",
            "[profiles.p.settings]\nbackend = 'ssh'",
            4,
            "disposable",
        ),
        (
            "crabbox",
            "[profiles.p.settings]\nbackend = 'aws'\nargs = ['--keep=false']",
            5,
            "leave out",
        ),
        ("kubernetes", "# nothing", 1, "image"),
    ];
    for (provider, rest, line, fix) in cases {
        let parsed = Config::parse(
            "c.toml".as_ref(),
            format!("[profiles.p]\nprovider = '{provider}'\n{rest}\n"),
        );
        let checked = parsed
            .and_then(|config| check_config(&config).map_err(|invalid| config.locate(invalid)));
        has_all(
            &checked.expect_err(rest).to_string(),
            &[&format!("c.toml:{line}:"), fix],
        );
    }
}

#[tokio::test]
async fn doctor_tries_a_free_box_and_leases_a_paid_one_only_when_asked() {
    let rig = Rig::new().await;
    let plugin = rig.plugin("cloud").await;
    let sshd = Sshd::start(&rig.scratch, "DisableForwarding yes").await;
    rig.configure(&sshd.profile("dev", sshd.address.port()));
    has_all(
        &rig.cli(["doctor", "sandbox"]).await.ok(),
        &["linux-", "forwards Unix sockets", "no way out", "is gone"],
    );
    has_all(
        &rig.cli(["doctor", "dev"]).await.ok(),
        &["not isolated", "relayed"],
    );
    has_all(&rig.cli(["doctor", "cloud"]).await.ok(), &["--lease"]);
    assert_eq!(plugin.made(), [""; 0]);

    plugin.answer_with("instance_role", "the role admin is attached".into());
    let failed = rig.cli(["doctor", "--lease", "cloud"]).await;
    assert!(!failed.status.success());
    has_all(&failed.stdout, &["the role admin is attached", "waive"]);
    assert_eq!((plugin.made().len(), plugin.leases().len()), (1, 0));
    rig.nothing_is_left().await;
}

#[tokio::test]
async fn a_trial_box_is_spared_by_the_sweep_and_is_on_the_books_until_it_is_proven_gone() {
    let (rig, plugin) = with_plugin("timing.sweep_interval = '100ms'").await;
    plugin.spoil("destroy", Mishap::Crash, usize::MAX);
    let failed = rig.cli(["doctor", "--lease", "cloud"]).await;
    assert!(!failed.status.success());
    has_all(&failed.stdout, &["no way out", "may still be running"]);
    states_become(&rig, &["orphaned"]).await;
    plugin.heal();
    rig.cli(["env", "destroy", "--all"]).await.ok();
    rig.stop().await;

    plugin.spoil("destroy", Mishap::Stall, 1);
    let destroys = plugin.calls("destroy");
    let doctor = rig.spawn(["doctor", "--lease", "cloud"]);
    until("the trial is ending", || plugin.calls("destroy") > destroys).await;
    doctor.signal(Signal::KILL);
    doctor.wait().await;
    has_all(
        &rig.cli(["env", "list"]).await.ok(),
        &["cloud", "destroying"],
    );
    rig.cli(["env", "destroy", "--all"]).await.ok();
    assert_eq!((plugin.made().len(), plugin.leases().len()), (2, 0));
    rig.verify().await;
}
