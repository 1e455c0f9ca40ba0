//! An HTTP server on loopback whose every byte a test decides.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// The request line and the headers.
    pub(crate) head: String,
    pub(crate) json: Value,
    /// How many requests came before it.
    pub(crate) number: usize,
}

pub(crate) struct Mock {
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    /// Answers each request with what `respond` returns, and hangs up.
    pub(crate) fn new(respond: impl Fn(&Request) -> String + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let shared = (Arc::new(respond), requests.clone());
        thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let (respond, requests) = shared.clone();
                thread::spawn(move || {
                    let request = receive(&socket, &requests)?;
                    socket.write_all(respond(&request).as_bytes()).ok()
                });
            }
        });
        Self { url, requests }
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn receive(socket: &TcpStream, requests: &Mutex<Vec<Request>>) -> Option<Request> {
    let mut reader = BufReader::new(socket);
    let lines = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n");
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    if head.is_empty() {
        return None;
    }
    let json = serde_json::from_slice(&body).unwrap_or_default();
    let mut requests = requests.lock().unwrap();
    let request = Request { head, json, number: requests.len() };
    requests.push(request.clone());
    Some(request)
}

/// A response whose body ends when the connection does. Each header ends with CRLF.
pub(crate) fn response(status: u16, headers: &str, body: impl std::fmt::Display) -> String {
    format!("HTTP/1.1 {status} Mock\r\nConnection: close\r\n{headers}\r\n{body}")
}

pub(crate) fn json_response(status: u16, body: Value) -> String {
    response(status, "Content-Type: application/json\r\n", body)
}

pub(crate) fn completion(text: &str) -> String {
    json_response(
        200,
        json!({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}),
    )
}
