//! `init`: a first config, with a model if one can be found. It never replaces a config, and never stores a key.

use std::{
    env, fs,
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use serde_json::json;

use crate::cli::{
    Context,
    args::Init,
    error::{Error, Result},
    screen::{self, Style},
};
use gateway_config::{
    Config,
    models::{self, Preset},
};

const TEMPLATE: &str = include_str!("init.toml");
const NO_DEFAULT_MODEL: &str = r#"# default_model = "lab/coder"   # provider/model"#;
const NO_MODELS: &str = r#"# [models.lab]
# api = "openai-chat"           # or "anthropic", "openai-responses"
# base_url = "http://127.0.0.1:8080/v1"
# api_key_env = "LAB_KEY"       # or api_key_file, api_key_command; optional
# models = ["coder"]            # the approved list
"#;

pub async fn init(context: &Context, options: Init) -> Result {
    let path = &context.home.config_file;
    if path.symlink_metadata().is_ok() {
        return keep_existing(context, options).await;
    }
    let presets = presets(options).await?;
    let text = render(&presets);
    let config = Config::parse(path, text.clone()).map_err(Error::Config)?;
    write_new(path, &text).map_err(|source| Error::File {
        action: "write",
        path: path.clone(),
        source,
    })?;
    let result = json!({ "config": path.to_string_lossy(), "created": true, "default_model": config.default_model });
    context.report(&result, |_| format!("Wrote {}.", path.display()));
    let advice = match presets.first() {
        Some(Preset {
            default_model,
            source,
            ..
        }) => format!(
            "The model is {default_model}, from {source}. In a project's folder, try:\n  {}",
            context.suggest("run 'Explain this project'")
        ),
        None => format!(
            "It has no model yet. Fill in its [models.lab] table, or remove it and run `init` again with {}.",
            ways_to_name_a_model()
        ),
    };
    screen::note(Style::Plain, &advice);
    Ok(())
}

/// Leaves the config alone, and shows what to add to it if a model was asked for or it has none.
async fn keep_existing(context: &Context, options: Init) -> Result {
    let path = &context.home.config_file;
    let asked = options.server.is_some() || options.model.is_some();
    let default_model = Config::load(path).map_err(Error::Config)?.default_model;
    if (asked || default_model.is_none())
        && let Some(Preset {
            default_model,
            table,
            ..
        }) = presets(options).await?.first()
    {
        let advice = format!(
            "{} exists, and is never replaced. To use {default_model}, make this its first line:\n\n{}\n\nand add \
             this at its end:\n\n{table}",
            path.display(),
            default_line(default_model)
        );
        if asked {
            return Err(Error::Failed(advice));
        }
        screen::note(Style::Plain, &advice);
    }
    let result = json!({ "config": path.to_string_lossy(), "created": false, "default_model": default_model });
    context.report(&result, |_| {
        format!("{} exists, and is left as it is.", path.display())
    });
    Ok(())
}

fn default_line(reference: &str) -> String {
    format!("default_model = {}", toml::Value::from(reference))
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}

fn ways_to_name_a_model() -> String {
    format!(
        "--server NAME|URL, or one of these set: {}",
        models::key_variables().collect::<Vec<_>>().join(", ")
    )
}

/// The first is the default.
async fn presets(Init { server, model }: Init) -> Result<Vec<Preset>> {
    let mut presets = models::presets_from_keys(is_set);
    match (server, model) {
        (Some(server), model) => {
            let found = gateway_inference::local_server(&server, model.as_deref()).await;
            presets.insert(
                0,
                found.map_err(|error| Error::Failed(gateway_text::chain(&error)))?,
            );
        }
        (None, Some(model)) => {
            let no_provider = || {
                Error::Failed(format!(
                    "--model needs a provider: {}",
                    ways_to_name_a_model()
                ))
            };
            let preset = presets.first_mut().ok_or_else(no_provider)?;
            choose_model(preset, &model);
        }
        (None, None) => {}
    }
    Ok(presets)
}

/// Makes this model the preset's default, and approves it if it was not.
fn choose_model(preset: &mut Preset, id: &str) {
    let quoted = toml::Value::from(id).to_string();
    if !preset.table.contains(&quoted) {
        preset.table = preset
            .table
            .replacen("\nmodels = [", &format!("\nmodels = [{quoted}, "), 1);
    }
    preset.default_model = format!(
        "{}/{id}",
        preset.default_model.split('/').next().unwrap_or_default()
    );
}

fn render(presets: &[Preset]) -> String {
    let default = presets
        .first()
        .map(|preset| default_line(&preset.default_model));
    let mut tables: Vec<_> = presets.iter().map(|preset| preset.table.clone()).collect();
    tables.extend(presets.is_empty().then(|| NO_MODELS.into()));
    tables.extend(models::search_preset(is_set));
    let tables: Vec<_> = tables
        .iter()
        .map(|table| format!("{}\n", table.trim()))
        .collect();
    TEMPLATE.replace("@MODELS@", &tables.join("\n")).replacen(
        "@DEFAULT_MODEL@",
        default.as_deref().unwrap_or(NO_DEFAULT_MODEL),
        1,
    )
}

/// Whole or not at all, and only if nothing is there.
fn write_new(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)
        .map(drop)
        .map_err(|failed| failed.error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commented_settings_work_when_uncommented() {
        let is_setting = |line: &&str| line.starts_with('[') || line.contains(" = ");
        let text = render(&[]);
        let lines: Vec<_> = text
            .lines()
            .map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line))
            .collect();
        let config = Config::parse("config.toml".as_ref(), lines.join("\n")).unwrap();
        gateway_environment::check_config(&config).unwrap();
        assert_eq!(
            (
                config.default_model.unwrap().as_str(),
                config.profiles.len()
            ),
            ("lab/coder", 2)
        );
    }

    #[test]
    fn any_model_can_be_chosen_for_any_provider() {
        for mut preset in models::presets_from_keys(|_| true) {
            choose_model(&mut preset, "vendor/\"next\"");
            let config = Config::parse("config.toml".as_ref(), render(&[preset])).unwrap();
            assert!(config.default_model.unwrap().ends_with("/vendor/\"next\""));
        }
    }
}
