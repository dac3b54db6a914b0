//! A scripted OpenAI-compatible endpoint on loopback, which keeps every request.

// Benchmarks share this file, and each user needs only a part.
#![allow(dead_code)]

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use parking_lot::Mutex;
use serde_json::{Value as Json, json};

#[derive(Debug, Clone)]
pub struct Request {
    /// How many came before it.
    pub index: usize,
    pub authorization: Option<String>,
    pub body: Json,
}

impl Request {
    /// The texts of the messages that have this role.
    pub fn said_by(&self, role: &str) -> Vec<&str> {
        let messages = self.body["messages"].as_array().into_iter().flatten();
        messages
            .filter(|message| message["role"] == role)
            .filter_map(|message| message["content"].as_str())
            .collect()
    }

    /// The last user message.
    pub fn question(&self) -> &str {
        self.said_by("user").pop().unwrap_or_default()
    }

    pub fn tools(&self) -> Vec<&str> {
        let tools = self.body["tools"].as_array().into_iter().flatten();
        tools.filter_map(|tool| tool["function"]["name"].as_str()).collect()
    }
}

#[derive(Debug, Clone)]
pub struct Response {
    pub status: u16,
    pub retry_after: Option<&'static str>,
    pub body: Json,
}

impl Response {
    pub fn json(status: u16, body: Json) -> Response {
        Response { status, retry_after: None, body }
    }

    /// It costs $0.01, for 20 tokens in and 8 out.
    pub fn message(message: Json) -> Response {
        let usage = json!({"prompt_tokens": 20, "completion_tokens": 8, "total_tokens": 28, "cost": 0.01});
        let choice = json!({"index": 0, "message": message, "finish_reason": "stop"});
        let body = json!({"id": "mock", "object": "chat.completion", "model": "mock", "created": 0, "choices": [choice], "usage": usage});
        Response::json(200, body)
    }

    pub fn text(content: &str) -> Response {
        Response::message(json!({"role": "assistant", "content": content}))
    }

    pub fn call(tool: &str, arguments: Json) -> Response {
        let function = json!({"name": tool, "arguments": arguments.to_string()});
        let calls = json!([{"id": "call_1", "type": "function", "function": function}]);
        Response::message(json!({"role": "assistant", "content": null, "tool_calls": calls}))
    }

    pub fn error(status: u16) -> Response {
        Response::json(status, json!({"error": {"code": status, "message": "scripted error"}}))
    }
}

#[derive(Default)]
struct State {
    requests: Mutex<Vec<Request>>,
    stopped: AtomicBool,
}

/// Stops when dropped.
pub struct MockModel {
    address: SocketAddr,
    state: Arc<State>,
}

impl MockModel {
    /// Each connection has a thread, so `respond` may sleep.
    pub fn start(respond: impl Fn(&Request) -> Response + Send + Sync + 'static) -> MockModel {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = MockModel { address: listener.local_addr().unwrap(), state: Arc::default() };
        let (state, respond) = (mock.state.clone(), Arc::new(respond));
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !state.stopped.load(SeqCst)) {
                let (state, respond) = (state.clone(), respond.clone());
                thread::spawn(move || serve(stream, &state, &*respond));
            }
        });
        mock
    }

    /// Gives these responses in turn, and then the last again and again.
    pub fn script(responses: impl IntoIterator<Item = Response>) -> MockModel {
        let responses: Vec<Response> = responses.into_iter().collect();
        MockModel::start(move |request| responses[request.index.min(responses.len() - 1)].clone())
    }

    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.requests.lock().clone()
    }

    pub fn count(&self) -> usize {
        self.state.requests.lock().len()
    }
}

impl Drop for MockModel {
    fn drop(&mut self) {
        self.state.stopped.store(true, SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

fn serve(stream: TcpStream, state: &State, respond: &dyn Fn(&Request) -> Response) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(&stream);
    loop {
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let header = |wanted: &str| {
            let mut fields = head.iter().filter_map(|line| line.split_once(':'));
            fields
                .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
                .map(|(_, value)| value.trim().to_owned())
        };
        if head.is_empty() {
            return Ok(());
        }
        let length = header("content-length").and_then(|length| length.parse().ok()).unwrap_or(0);
        let mut body = vec![0; length];
        reader.read_exact(&mut body)?;
        let mut request = Request {
            index: 0,
            authorization: header("authorization"),
            body: if body.is_empty() { Json::Null } else { serde_json::from_slice(&body)? },
        };
        {
            let mut requests = state.requests.lock();
            request.index = requests.len();
            requests.push(request.clone());
        }
        let Response { status, retry_after, body } = respond(&request);
        let retry_after =
            retry_after.map(|seconds| format!("retry-after: {seconds}\r\n")).unwrap_or_default();
        let body = body.to_string();
        let head = format!("HTTP/1.1 {status} X\r\ncontent-type: application/json\r\n{retry_after}");
        (&stream).write_all(format!("{head}content-length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    }
}
