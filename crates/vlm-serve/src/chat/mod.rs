//! `/v1/chat/completions`: a request is answered on a thread of its own, for as long as its client stays.

mod messages;
mod reply;
mod request;

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::{self, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use local_web::Refusal;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use vlm_api::{Answer, Cancel};

use crate::Server;
use crate::fields::Fields;
use crate::queue::{Ticket, blocking, crashed};
use crate::server::refusal;
use reply::Reply;
use request::Request;

enum Event {
    Text(String),
    End(Box<Result<Answer, Refusal>>),
}

/// A model's events. A client that hangs up drops this, which cancels the answer.
struct Events {
    receiver: UnboundedReceiver<Event>,
    cancel: Cancel,
}

impl Events {
    async fn next(&mut self) -> Event {
        self.receiver.recv().await.unwrap_or_else(|| Event::End(Box::new(Err(crashed()))))
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

pub(crate) async fn complete(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let (body, ticket) = server.queue.admit(&headers, body).await?;
    let shared = server.clone();
    let (request, mut ticket) =
        blocking(move || Ok((Request::read(&shared, Fields::parse(&body)?)?, ticket))).await?;
    server.queue.wait_turn(&mut ticket, request.messages.pixels()).await;

    let (reply, is_streamed) = (Reply::to(&request), request.is_streamed);
    let mut events = start(request, ticket);
    // The status waits for the first event, so that a prompt which is refused gets a 400 even in a stream.
    match events.next().await {
        Event::End(end) if !is_streamed || end.is_err() => {
            Ok(Json(reply.whole(&(*end)?)).into_response())
        }
        first => Ok(streamed(reply, first, events)),
    }
}

/// The channel is unbounded so that a slow client holds up no model. The token limit bounds it.
fn start(
    Request { served, messages, options, is_streamed, .. }: Request,
    ticket: Ticket,
) -> Events {
    let ((sender, receiver), cancel) = (mpsc::unbounded_channel(), options.cancel.clone());
    tokio::task::spawn_blocking(move || {
        let answer = messages.into_prompt().and_then(|prompt| {
            served.model.stream(&prompt, &options, &mut |text| {
                if is_streamed {
                    let _ = sender.send(Event::Text(text.to_owned()));
                }
                if sender.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })
        });
        drop(ticket);
        let _ = sender.send(Event::End(Box::new(answer.map_err(refusal))));
    });
    Events { receiver, cancel }
}

fn streamed(reply: Reply, first: Event, events: Events) -> Response {
    let opening = reply.opening().to_string();
    let rest = stream::unfold(Some((reply, Some(first), events)), async |state| {
        let (reply, first, mut events) = state?;
        let event = match first {
            Some(event) => event,
            None => events.next().await,
        };
        Some(match event {
            Event::Text(text) => {
                (vec![reply.piece(&text).to_string()], Some((reply, None, events)))
            }
            Event::End(end) => {
                let chunks = end
                    .map_or_else(|refusal| vec![refusal.json()], |answer| reply.closing(&answer));
                (
                    chunks.iter().map(ToString::to_string).chain(["[DONE]".to_owned()]).collect(),
                    None,
                )
            }
        })
    });
    let lines = stream::iter([opening]).chain(rest.flat_map(stream::iter));
    Sse::new(lines.map(|line| Ok::<_, Infallible>(sse::Event::default().data(line))))
        .into_response()
}
