use futures_util::FutureExt;
use tokio::time::{Instant, advance};

use super::*;

const TTL: Duration = Duration::from_mins(15);

/// Why each secret is rejected when it comes from this box.
fn rejections(
    credentials: &Credentials,
    environment: EnvironmentId,
    secrets: &[String],
) -> Vec<Option<Rejected>> {
    secrets
        .iter()
        .map(|secret| credentials.check(environment, secret).err())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn renewal_moves_the_expiry_but_revives_nothing() {
    let credentials = Credentials::new(TTL);
    let binding = WorkerBinding::example();
    let secret = credentials.mint(binding.clone());
    let credential = credentials.check(binding.environment, &secret).unwrap();

    advance(TTL / 2).await;
    credentials.renew(&credential).unwrap();
    let renewed = Instant::now();
    assert_eq!(credential.ended().await, Rejected::Expired);
    assert_eq!(renewed.elapsed(), TTL);
    assert_eq!(credentials.renew(&credential), Err(Rejected::Expired));
    assert_eq!(
        credentials.check(binding.environment, &secret).unwrap_err(),
        Rejected::Expired
    );
}

#[tokio::test(start_paused = true)]
async fn time_that_a_laptop_slept_counts_and_the_call_that_finds_it_ends_the_open_streams() {
    let credentials = Credentials::new(TTL);
    let binding = WorkerBinding::example();
    let secret = credentials.mint(binding.clone());
    let credential = credentials.check(binding.environment, &secret).unwrap();
    let mut stream = credential.ended().boxed();
    assert_eq!((&mut stream).now_or_never(), None);

    let expiry = *credential.expiry.lock();
    *credential.expiry.lock() = expiry.after_sleeping(TTL);
    assert_eq!(
        credentials.check(binding.environment, &secret).unwrap_err(),
        Rejected::Expired
    );
    assert_eq!(stream.now_or_never(), Some(Rejected::Expired));

    *credential.expiry.lock() = expiry;
    assert_eq!(
        credentials.renew(&credential),
        Err(Rejected::Expired),
        "setting the clock back revives nothing"
    );
}

#[tokio::test(start_paused = true)]
async fn minting_revokes_only_the_same_boxs_worker_credential() {
    let credentials = Credentials::new(TTL);
    let ours = WorkerBinding::example();
    let theirs = WorkerBinding::example();
    let old = credentials.mint(ours.clone());
    let other = credentials.mint(theirs.clone());
    let (read_only, _) = credentials.mint_read_only(ours.environment, ours.session);
    let held = credentials.check(ours.environment, &old).unwrap();
    let new = credentials.mint(ours.clone());
    assert_eq!(held.ended().await, Rejected::Unknown);

    let secrets = [old, new, read_only, other.clone()];
    let unknown = Some(Rejected::Unknown);
    let foreign = Some(Rejected::OtherBox);
    assert_eq!(
        rejections(&credentials, ours.environment, &secrets),
        [unknown, None, None, foreign]
    );

    credentials.revoke(ours.environment);
    assert_eq!(
        rejections(&credentials, ours.environment, &secrets),
        [unknown, unknown, unknown, foreign]
    );
    assert!(credentials.check(theirs.environment, &other).is_ok());
}
