//! `/v1/embeddings`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use local_web::Refusal;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Server;
use crate::fields::{Fields, Strings, invalid};
use crate::queue::blocking;
use crate::server::{refusal, unknown_model};

const MAX_TEXTS: usize = 2048;
const MAX_TEXT_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Float,
    Base64,
}

pub(crate) async fn embed(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, Refusal> {
    let (body, mut ticket) = server.queue.admit(&headers, body).await?;
    server.queue.wait_turn(&mut ticket, 0).await;
    blocking(move || {
        let _ticket = ticket;
        answer(&server, Fields::parse(&body)?).map(Json)
    })
    .await
}

fn answer(server: &Server, mut fields: Fields) -> Result<Value, Refusal> {
    let embedder = server
        .embedder
        .as_deref()
        .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "no embedder is served here"))?;
    // An assistant's name stands for the embedder that it searches with.
    let is_served = |name: &str| {
        name == embedder.name()
            || server.chat_model(Some(name)).is_ok_and(|served| served.has_evidence)
    };
    if let Some(name) = fields.take::<String>("model")?.filter(|name| !is_served(name)) {
        return Err(unknown_model(&name, [embedder.name()].into_iter()));
    }
    let texts: Vec<String> = fields.require::<Strings>("input")?.into();
    if !(1..=MAX_TEXTS).contains(&texts.len())
        || texts.iter().any(|text| !(1..=MAX_TEXT_BYTES).contains(&text.len()))
    {
        return Err(invalid(
            "input",
            format!("it must be 1 to {MAX_TEXTS} texts, each of 1 to {MAX_TEXT_BYTES} bytes"),
        ));
    }
    let format: Format = fields.take("encoding_format")?.unwrap_or_default();
    let dimensions: Option<usize> = fields.take("dimensions")?;
    fields.finish(|name, _| name == "user")?;

    let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
    let vectors = embedder.embed(&texts).map_err(refusal)?;
    if let Some(vector) =
        vectors.first().filter(|vector| dimensions.is_some_and(|wanted| wanted != vector.len()))
    {
        return Err(invalid("dimensions", format!("this model's vectors have {}", vector.len())));
    }
    let entry = |(index, vector): (usize, Vec<f32>)| {
        let embedding = match format {
            Format::Float => json!(vector),
            Format::Base64 => json!(
                BASE64_STANDARD
                    .encode(Vec::from_iter(vector.iter().flat_map(|value| value.to_le_bytes())))
            ),
        };
        json!({"object": "embedding", "index": index, "embedding": embedding})
    };
    let tokens = embedder.count_tokens(&texts).unwrap_or(0);
    Ok(json!({
        "object": "list",
        "model": embedder.name(),
        "data": Vec::from_iter(vectors.into_iter().enumerate().map(entry)),
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }))
}
