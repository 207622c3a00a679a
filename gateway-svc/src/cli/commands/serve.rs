//! `serve` and `open`.

use std::process::{Command, Stdio};

use gateway_config::home::Home;
use outrigger_protocol::control::{CreateLoginUrlRequest, CreateLoginUrlResponse};
use serde_json::json;

use crate::{
    app::{self, Gateway, GatewayMode},
    cli::{
        connection::{rpc, socket},
        context::CommandContext,
        error::{Error, Result},
        terminal::{TextStyle, explain_if_slow, interrupt::StopSignals, screen},
    },
};

/// Runs the Gateway until a signal stops it. A second signal cuts the shutdown short.
pub async fn serve(context: &CommandContext) -> Result {
    // Catch signals before the socket answers, so that any signal from then on is a clean stop.
    let mut signals = StopSignals::new().map_err(Error::Runtime)?;
    let explanation =
        "Waiting for the home, which a command that hosts its own Gateway may hold until it ends.";
    let gateway = tokio::select! {
        gateway = explain_if_slow(explanation, start_when_home_is_free(&context.home)) => gateway?,
        () = signals.next() => return Ok(()),
    };
    print_ready(context, gateway.login_url());

    signals.next().await;
    let warnings = tokio::select! {
        warnings = gateway.shutdown() => warnings,
        () = signals.next() => return Err(Error::Interrupted),
    };
    for warning in &warnings {
        screen::warn(warning);
    }
    Ok(())
}

/// Waits for an embedded or stopping Gateway to release the home. Fails if another `serve` has it.
async fn start_when_home_is_free(home: &Home) -> Result<Gateway> {
    let mut backoff = socket::backoff();
    loop {
        let config = app::load_config(home).map_err(Error::Config)?;
        match Gateway::start(home.clone(), config, GatewayMode::Serve).await {
            Err(app::Error::Locked { .. }) => {}
            started => return started.map_err(Error::Start),
        }
        if is_serve_running(home).await? {
            return Err(Error::AlreadyServing(home.data.clone()));
        }
        backoff.wait().await;
    }
}

async fn is_serve_running(home: &Home) -> Result<bool> {
    let Some(channel) = socket::dial(home).await? else {
        return Ok(false);
    };
    let gateway = socket::describe_gateway(&channel).await;
    channel.close();
    Ok(gateway.is_some_and(|gateway| !gateway.hosted))
}

fn print_ready(context: &CommandContext, login_url: Option<String>) {
    let mut text = String::from("The Gateway is ready.");
    if let Some(url) = &login_url {
        text += &format!(" Log in to the web UI, once, at {url}");
    }
    let socket = context.home.control_socket();
    let result = json!({ "socket": socket.to_string_lossy(), "login_url": login_url });
    context.print_result(&result, &text);
}

pub async fn print_login_url(context: &CommandContext) -> Result {
    let login = create_login_url(context).await?;
    context.print_result(&login, &login.url);
    Ok(())
}

/// Prints a login URL and, except with `--json`, opens it.
pub async fn open_browser(context: &CommandContext) -> Result {
    let login = create_login_url(context).await?;
    context.print_result(&login, &login.url);
    if context.wants_json {
        return Ok(());
    }

    // The opener is not waited for, since some last as long as the browser does.
    let opener = Command::new("xdg-open")
        .arg(&login.url)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
    if let Err(error) = opener {
        let advice = format!("Cannot run xdg-open ({error}). Paste this URL into a browser.");
        screen::note(TextStyle::Plain, &advice);
    }
    Ok(())
}

async fn create_login_url(context: &CommandContext) -> Result<CreateLoginUrlResponse> {
    let request = CreateLoginUrlRequest {};
    rpc!(context.gateway, gateway.create_login_url(request)).await
}
