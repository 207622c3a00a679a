//! SearXNG's and Brave's search endpoints. The query "nothing" finds nothing, "refuse" gets a 403
//! quoting the key, and "busy" gets a 429 if it is the first search.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Json,
    extract::{Query, State},
};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::{Shared, server::presented_key};

type Parameters = Query<HashMap<String, String>>;
type Found<T> = Result<T, (StatusCode, String)>;

/// More than the Gateway shows.
const RESULTS: usize = 30;

pub async fn searxng(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    query: Parameters,
) -> Found<Json<Value>> {
    if query.get("format").is_none_or(|format| format != "json") {
        return Err((StatusCode::FORBIDDEN, String::new()));
    }
    Ok(Json(
        json!({ "results": find(&shared, &headers, &query, "content")? }),
    ))
}

pub async fn brave(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    query: Parameters,
) -> Found<Json<Value>> {
    if !headers.contains_key("x-subscription-token") {
        return Err((StatusCode::UNAUTHORIZED, String::new()));
    }
    let results = find(&shared, &headers, &query, "description")?;
    Ok(Json(if results.is_empty() {
        json!({})
    } else {
        json!({ "web": { "results": results } })
    }))
}

fn find(
    shared: &Shared,
    headers: &HeaderMap,
    query: &Parameters,
    snippet: &str,
) -> Found<Vec<Value>> {
    let words = query.get("q").cloned().unwrap_or_default();
    shared.searches.lock().push(words.clone());
    let result = |n| json!({ "title": format!("Result {n}"), "url": format!("https://example.com/{n}"), snippet: words });
    match words.as_str() {
        "refuse" => Err((
            StatusCode::FORBIDDEN,
            format!("refused the key {}", presented_key(headers)),
        )),
        "busy" if shared.searches.lock().len() == 1 => {
            Err((StatusCode::TOO_MANY_REQUESTS, String::new()))
        }
        "nothing" => Ok(Vec::new()),
        _ => Ok((1..=RESULTS).map(result).collect()),
    }
}
