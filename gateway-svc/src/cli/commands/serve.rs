//! `serve` and `open`.

use std::process::{Command, Stdio};

use outrigger_protocol::control::CreateLoginUrlRequest;
use serde_json::json;

use crate::cli::{
    Context,
    error::{Error, Result},
    host::explain_if_slow,
    interrupt::Stop,
    link::{self, rpc},
    screen::{self, Style},
};
use crate::app::{self, Gateway, Mode};
use gateway_config::home::Home;

pub async fn serve(context: &Context) -> Result {
    // Before the socket answers, so that a signal from then on is a clean stop.
    let mut stop = Stop::new().map_err(Error::Runtime)?;
    let waiting =
        "Waiting for the home, which a command that hosts its own Gateway may hold until it ends.";
    let gateway = tokio::select! {
        gateway = explain_if_slow(waiting, take_home(&context.home)) => gateway?,
        () = stop.next() => return Ok(()),
    };
    let socket = context.home.control_socket();
    let login_url = gateway.login_url();
    context.report(
        &json!({ "socket": socket.to_string_lossy(), "login_url": login_url }),
        |_| {
            let web = login_url
                .as_ref()
                .map(|url| format!(" Log in to the web UI, once, at {url}"));
            format!("The Gateway is ready.{}", web.unwrap_or_default())
        },
    );
    stop.next().await;
    tokio::select! {
        warnings = gateway.shutdown() => warnings.iter().for_each(|warning| screen::warn(warning)),
        () = stop.next() => return Err(Error::Interrupted),
    }
    Ok(())
}

/// Starts the Gateway, outwaiting one that is stopping or that a command hosts.
async fn take_home(home: &Home) -> Result<Gateway> {
    let mut backoff = link::retries();
    loop {
        let config = app::load_config(home).map_err(Error::Config)?;
        match Gateway::start(home.clone(), config, Mode::Serve).await {
            Err(app::Error::Locked { .. }) => {}
            started => return started.map_err(Error::Start),
        }
        if let Some(channel) = link::dial(home).await? {
            let holder = link::describe(&channel).await;
            channel.close();
            if holder.is_some_and(|holder| !holder.hosted) {
                return Err(Error::AlreadyServing(home.data.clone()));
            }
        }
        backoff.wait().await;
    }
}

pub async fn open(context: &Context, only_print: bool) -> Result {
    let login = rpc!(
        context.link,
        gateway.create_login_url(CreateLoginUrlRequest {})
    )
    .await?;
    context.report(&login, |login| login.url.clone());
    if only_print || context.json {
        return Ok(());
    }
    // Not waited for: some openers last as long as the browser does.
    let opener = Command::new("xdg-open")
        .arg(&login.url)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
    if let Err(error) = opener {
        screen::note(
            Style::Plain,
            &format!("Cannot run xdg-open ({error}). Paste this URL into a browser."),
        );
    }
    Ok(())
}
