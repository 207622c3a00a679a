//! The windows, output limits and prices of known models. `catalogue.tsv` names its source and date.

use gateway_config::models::Prices;

const TABLE: &str = include_str!("catalogue.tsv");

/// Anyone can serve these makers' models, with a window and prices of their own. So their rows hold
/// only at the maker's host. Other makers' models are the same behind any proxy.
const OPEN_MAKERS: [(&str, &str); 2] = [
    ("deepseek", "api.deepseek.com"),
    ("mistral", "api.mistral.ai"),
];

/// One row of the catalogue.
#[derive(Clone, Copy, Debug)]
pub struct KnownModel {
    /// The tokens that it can take in.
    pub context_window: u64,
    pub max_output_tokens: Option<u64>,
    prices: Prices,
    long_prompts: Option<LongPromptPrices>,
}

/// The prices of a whole request whose prompt is long.
#[derive(Clone, Copy, Debug)]
struct LongPromptPrices {
    above_tokens: u64,
    prices: Prices,
}

impl KnownModel {
    /// The model with this id, at this host.
    pub fn find(host: &str, id: &str) -> Option<Self> {
        rows().find_map(|(maker, known_id, figures)| {
            let is_elsewhere = OPEN_MAKERS
                .iter()
                .any(|&(open, own_host)| open == maker && own_host != host);
            if known_id != id || is_elsewhere {
                return None;
            }
            Self::parse(figures)
        })
    }

    pub fn prices_for(&self, input_tokens: u64) -> Prices {
        match self.long_prompts {
            Some(long) if input_tokens > long.above_tokens => long.prices,
            _ => self.prices,
        }
    }

    fn parse(figures: &str) -> Option<Self> {
        let mut cells = figures.split('\t');
        let mut model = Self {
            context_window: cells.next()?.parse().ok()?,
            max_output_tokens: cells.next()?.parse().ok(),
            prices: parse_prices(cells.next()?)?,
            long_prompts: None,
        };
        if let Some(tokens) = cells.next() {
            model.long_prompts = Some(LongPromptPrices {
                above_tokens: tokens.parse().ok()?,
                prices: parse_prices(cells.next()?)?,
            });
        }
        Some(model)
    }
}

/// Each row's maker, its id, and the rest of it.
fn rows() -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
    let lines = TABLE.lines().filter(|line| !line.starts_with('#'));
    lines.filter_map(|line| {
        let mut cells = line.splitn(3, '\t');
        Some((cells.next()?, cells.next()?, cells.next()?))
    })
}

fn parse_prices(cell: &str) -> Option<Prices> {
    let mut prices = cell.split(' ').map(|price| price.parse().ok());
    Some(Prices {
        input: prices.next()??,
        output: prices.next()??,
        cache_read: prices.next()?,
        cache_write: prices.next()?,
    })
}

#[cfg(test)]
mod tests {
    use gateway_config::{Config, models::presets_from_keys};

    use super::*;
    use crate::Model;

    #[test]
    fn every_row_is_readable_and_every_model_that_init_writes_has_a_price() {
        assert!(rows().all(|(_, _, figures)| KnownModel::parse(figures).is_some()));

        let presets = presets_from_keys(|name| name.ends_with("_KEY").then(String::new));
        assert_eq!(presets.len(), 7);
        for preset in presets {
            let config = Config::parse("config.toml".as_ref(), preset.table).unwrap();
            for (name, provider) in &config.models {
                for id in &provider.models {
                    assert!(Model::new(name, provider, id).has_price(), "{name}/{id}");
                }
            }
        }
    }

    #[test]
    fn an_open_model_is_known_only_at_its_maker_and_a_long_prompt_costs_more() {
        assert!(KnownModel::find("api.deepseek.com", "deepseek-v4-pro").is_some());
        assert!(KnownModel::find("gpu.example.com", "deepseek-v4-pro").is_none());
        let model = KnownModel::find("proxy.example.com", "gemini-pro-latest").unwrap();
        assert!(model.prices_for(200_001).input > model.prices_for(200_000).input);
    }
}
