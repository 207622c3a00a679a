//! What is sent to a model, and what it costs.

use gateway_domain::entry::{Api, EntryBody, Usage};
use serde_json::{Value, json};

use super::{exchange, model, reply_of, request, samples::sample_events, user};
use crate::json::{items, string};

#[tokio::test]
async fn opaque_blocks_go_back_only_to_the_model_that_made_them() {
    for &api in Api::ALL {
        let bodies = exchange(reply_of(api, &sample_events(api)).await.unwrap());
        assert!(request(model(api, "m", ""), &bodies).contains("SIGNED"));

        for &other_api in Api::ALL {
            let body = request(model(other_api, "another", ""), &bodies);
            assert!(!body.contains("SIGNED"), "{body}");
            // The second call of entry 2 has this id, and so has its result.
            assert_eq!(body.matches("c00000201").count(), 2, "{body}");
        }
    }
}

#[test]
fn options_take_each_apis_own_names() {
    let tuned = "effort = 'high'\nmax_output_tokens = 9\nextra_body.seed = 1";

    assert_eq!(
        sent_options(Api::Anthropic, "claude-haiku-4-5", ""),
        json!({ "max_tokens": 32_000 })
    );
    assert_eq!(
        sent_options(Api::Anthropic, "claude-opus-5-6", tuned),
        json!({
            "max_tokens": 9,
            "thinking": { "type": "adaptive", "display": "summarized" },
            "output_config": { "effort": "high" },
            "seed": 1,
        })
    );
    assert_eq!(
        sent_options(Api::Anthropic, "m", "omit_fields = ['max_tokens']"),
        json!({})
    );

    let tuned_to_think = format!("{tuned}\nthinking = true");
    assert_eq!(
        sent_options(Api::OpenAiResponses, "gpt-6-luna", ""),
        json!({})
    );
    assert_eq!(
        sent_options(Api::OpenAiResponses, "gpt-6-luna", &tuned_to_think),
        json!({
            "reasoning": { "effort": "high", "summary": "auto" },
            "max_output_tokens": 9,
            "seed": 1,
        })
    );

    assert_eq!(
        sent_options(Api::OpenAiChat, "m", tuned),
        json!({ "max_tokens": 9, "reasoning_effort": "high", "seed": 1 })
    );
}

/// The fields of a request that a model's options decide.
fn sent_options(api: Api, id: &str, options: &str) -> Value {
    let names = [
        "thinking",
        "output_config",
        "reasoning",
        "reasoning_effort",
        "max_tokens",
        "max_output_tokens",
        "seed",
    ];
    let body = request(model(api, id, options), &[user("hi")]);
    let mut body: Value = serde_json::from_str(&body).unwrap();
    let fields = body.as_object_mut().unwrap();
    fields.retain(|name, _| names.contains(&name.as_str()));
    body
}

#[tokio::test]
async fn roles_alternate_for_the_models_that_need_it() {
    let events = sample_events(Api::OpenAiChat);
    let mut bodies = exchange(reply_of(Api::OpenAiChat, &events).await.unwrap());
    bodies.push(EntryBody::ModelNote {
        text: "moved".into(),
    });
    bodies.push(user("stop"));

    assert_eq!(
        sent_roles("Devstral-Small", &bodies),
        "system user assistant tool tool assistant user assistant user"
    );
    assert_eq!(
        sent_roles("coder", &bodies),
        "system user assistant tool tool user user"
    );
}

fn sent_roles(chat_model: &str, bodies: &[EntryBody]) -> String {
    let body = request(model(Api::OpenAiChat, chat_model, ""), bodies);
    let body: Value = serde_json::from_str(&body).unwrap();
    let messages = items(&body["messages"]).iter();
    let roles: Vec<_> = messages.map(|message| string(&message["role"])).collect();
    roles.join(" ")
}

#[test]
fn cached_tokens_are_priced_apart() {
    let prices = "prices = { input = 3, output = 15, cache_read = 0.3 }";
    let usage = Usage {
        input_tokens: 1000,
        output_tokens: 10,
        cache_read_tokens: 800,
        cache_write_tokens: 100,
        cost_micros: 1,
    };
    let priced = model(Api::Anthropic, "m", prices).priced(usage);
    assert_eq!(priced.cost_micros, 300 + 240 + 300 + 150);
}
