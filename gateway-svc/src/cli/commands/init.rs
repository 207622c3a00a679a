//! `init`: a first config, with a model if one can be found.
//!
//! It never replaces a config, and never stores a key.

use std::{
    env, fs,
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use gateway_config::{
    Config,
    models::{self, Preset},
};
use serde_json::json;

use crate::cli::{
    args::InitArgs,
    context::CommandContext,
    error::{Error, Result},
    terminal::{TextStyle, screen},
};

const TEMPLATE: &str = include_str!("init.toml");
/// These two fill the template when no model is found.
const EXAMPLE_DEFAULT_MODEL: &str = r#"# default_model = "lab/coder"   # provider/model"#;
const EXAMPLE_MODELS_TABLE: &str = r#"# [models.lab]
# api = "openai-chat"           # or "anthropic", "openai-responses"
# base_url = "http://127.0.0.1:8080/v1"
# api_key_env = "LAB_KEY"       # or api_key_file, api_key_command; optional
# models = ["coder"]            # the approved list
"#;

pub async fn init(context: &CommandContext, options: InitArgs) -> Result {
    let has_config = context.home.config_file.symlink_metadata().is_ok();
    if has_config {
        advise_on_existing_config(context, options).await
    } else {
        create_config(context, options).await
    }
}

async fn create_config(context: &CommandContext, options: InitArgs) -> Result {
    let path = &context.home.config_file;
    let presets = find_presets(options).await?;
    let text = render_config(&presets);
    let config = Config::parse(path, text.clone()).map_err(Error::Config)?;
    write_new_file(path, &text).map_err(|source| Error::file("write", path, source))?;

    let result = json!({
        "config": path.to_string_lossy(),
        "created": true,
        "default_model": config.default_model,
    });
    context.print_result(&result, &format!("Wrote {}.", path.display()));

    let advice = match presets.first() {
        Some(preset) => format!(
            "The model is {}, from {}. In a project's folder, try:\n  {}",
            preset.default_model,
            preset.source,
            context.suggest.command("run 'Explain this project'")
        ),
        None => format!(
            "It has no model yet. Fill in its [models.lab] table, or remove it and run `init` \
             again with {}.",
            ways_to_name_a_model()
        ),
    };
    screen::note(TextStyle::Plain, &advice);
    for warning in presets.iter().flat_map(|preset| &preset.warning) {
        screen::warn(warning);
    }
    Ok(())
}

/// Leaves the config alone. If it has no default model, or a model was asked for, shows what to
/// add.
async fn advise_on_existing_config(context: &CommandContext, options: InitArgs) -> Result {
    let path = &context.home.config_file;
    let is_model_requested = options.server.is_some() || options.model.is_some();
    let config = Config::load(path).map_err(Error::Config)?;
    let default_model = &config.default_model;

    if (is_model_requested || default_model.is_none())
        && let Some(preset) = find_presets(options).await?.first()
    {
        let advice = format!(
            "{} exists, and is never replaced. To use {}, {}",
            path.display(),
            preset.default_model,
            edits_to_use(&config, preset)
        );
        if is_model_requested {
            return Err(Error::Failed(advice));
        }
        screen::note(TextStyle::Plain, &advice);
    }

    let result = json!({
        "config": path.to_string_lossy(),
        "created": false,
        "default_model": default_model,
    });
    let text = format!("{} exists, and is left as it is.", path.display());
    context.print_result(&result, &text);
    Ok(())
}

/// How to edit an existing config so that the preset's model is its default.
fn edits_to_use(config: &Config, preset: &Preset) -> String {
    let place = match config.default_model {
        Some(_) => "put this in place of its default_model",
        None => "make this its first line",
    };
    let provider = preset.provider();
    let table_edit = if config.models.contains_key(provider) {
        format!(
            "and list {:?} under `models` in its [models.{provider}].",
            preset.model_id()
        )
    } else {
        format!("and add this at its end:\n\n{}", preset.table)
    };
    format!("{place}:\n\n{}\n\n{table_edit}", default_model_line(preset))
}

fn default_model_line(preset: &Preset) -> String {
    let quoted = toml::Value::from(preset.default_model.as_str());
    format!("default_model = {quoted}")
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn ways_to_name_a_model() -> String {
    let variables: Vec<_> = models::key_variables().collect();
    format!(
        "--server NAME|URL, or one of these set: {}",
        variables.join(", ")
    )
}

/// The providers that the options and the environment's keys name. The first is the default.
async fn find_presets(options: InitArgs) -> Result<Vec<Preset>> {
    let mut presets = models::presets_from_keys(variable);
    if let Some(server) = &options.server {
        let preset = gateway_inference::local_server(server, options.model.as_deref())
            .await
            .map_err(|error| Error::Failed(gateway_text::chain(&error)))?;
        presets.insert(0, preset);
    } else if let Some(model) = &options.model {
        if presets.is_empty() {
            let ways = ways_to_name_a_model();
            return Err(Error::Failed(format!("--model needs a provider: {ways}")));
        }
        let (index, id) = provider_of(&presets, model).unwrap_or_else(|| {
            let guess = presets[0].provider();
            screen::warn(&format!(
                "{model} is taken to be a model of {guess}; if it is not, name it as \
                 PROVIDER/{model}"
            ));
            (0, model)
        });
        presets[..=index].rotate_right(1);
        choose_model(&mut presets[0], id);
    }
    for preset in &presets {
        if let Err(gateway_config::Error::Bad { message, .. }) =
            Config::parse("".as_ref(), preset.table.clone())
        {
            return Err(Error::Failed(format!(
                "cannot use {}: {message}",
                preset.source
            )));
        }
    }
    Ok(presets)
}

/// Which of the presets serves a model that is given as `ID` or `PROVIDER/ID`, and the model's id.
/// `None` if its name does not tell.
fn provider_of<'a>(presets: &[Preset], model: &'a str) -> Option<(usize, &'a str)> {
    let position = |provider: &str| {
        presets
            .iter()
            .position(|preset| preset.provider() == provider)
    };
    let family = |id: &'_ str| id.split('-').next().map(str::to_owned);
    let found = match model.split_once('/') {
        // OpenRouter's own ids have a slash too.
        Some((provider, id)) if provider != "openrouter" || id.contains('/') => {
            let named = position(provider).map(|index| (index, id));
            named.or(position("openrouter").map(|index| (index, model)))
        }
        Some(_) => position("openrouter").map(|index| (index, model)),
        None => {
            let is_kin = |preset: &Preset| family(preset.model_id()) == family(model);
            presets.iter().position(is_kin).map(|index| (index, model))
        }
    };
    found.or((presets.len() == 1).then_some((0, model)))
}

/// Makes this model the preset's default, and adds it to the approved list if it is not there.
fn choose_model(preset: &mut Preset, id: &str) {
    let quoted = toml::Value::from(id).to_string();
    if !preset.table.contains(&quoted) {
        let list_start = "\nmodels = [";
        preset.table = preset
            .table
            .replacen(list_start, &format!("{list_start}{quoted}, "), 1);
    }
    preset.default_model = format!("{}/{id}", preset.provider());
}

fn render_config(presets: &[Preset]) -> String {
    let default_model = match presets.first() {
        Some(preset) => default_model_line(preset),
        None => EXAMPLE_DEFAULT_MODEL.into(),
    };

    let mut tables: Vec<_> = presets.iter().map(|preset| preset.table.clone()).collect();
    if tables.is_empty() {
        tables.push(EXAMPLE_MODELS_TABLE.into());
    }
    tables.extend(models::search_preset(|name| variable(name).is_some()));
    let tables: Vec<_> = tables
        .iter()
        .map(|table| format!("{}\n", table.trim()))
        .collect();

    TEMPLATE
        .replace("@MODELS@", &tables.join("\n"))
        .replacen("@DEFAULT_MODEL@", &default_model, 1)
}

/// Writes the file whole or not at all, and only if nothing is at its path.
fn write_new_file(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;

    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)
        .map_err(|failed| failed.error)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uncomment_if_setting(line: &str) -> &str {
        match line.strip_prefix("# ") {
            Some(setting) if setting.starts_with('[') || setting.contains(" = ") => setting,
            _ => line,
        }
    }

    #[test]
    fn the_commented_settings_work_when_uncommented() {
        let text = render_config(&[]);
        let lines: Vec<_> = text.lines().map(uncomment_if_setting).collect();

        let config = Config::parse("config.toml".as_ref(), lines.join("\n")).unwrap();

        gateway_environment::check_config(&config).unwrap();
        assert_eq!(config.default_model.unwrap(), "lab/coder");
        assert_eq!(config.profiles.len(), 2);
    }

    #[test]
    fn with_several_keys_a_model_goes_to_its_own_provider() {
        let keys = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY"];
        let presets = models::presets_from_keys(|name| keys.contains(&name).then(String::new));
        for (model, expected) in [
            ("claude-next", (0, "claude-next")),
            ("gpt-5", (1, "gpt-5")),
            ("openai/o9", (1, "o9")),
            ("vendor/coder", (2, "vendor/coder")),
            ("openrouter/auto", (2, "openrouter/auto")),
            ("openrouter/openai/o9", (2, "openai/o9")),
        ] {
            assert_eq!(provider_of(&presets, model), Some(expected));
        }
        assert_eq!(provider_of(&presets, "o9"), None);

        let config = Config::parse("config.toml".as_ref(), render_config(&presets)).unwrap();
        let edits = edits_to_use(&config, &presets[1]);
        assert!(
            edits.contains("in place of") && !edits.contains("base_url"),
            "{edits}"
        );
    }

    #[test]
    fn any_model_can_be_chosen_for_any_provider() {
        for mut preset in models::presets_from_keys(|_| Some("https://example.com".into())) {
            choose_model(&mut preset, "vendor/\"next\"");
            let config = Config::parse("config.toml".as_ref(), render_config(&[preset])).unwrap();
            assert!(config.default_model.unwrap().ends_with("/vendor/\"next\""));
        }
    }
}
