//! An HTTP server on loopback for the download tests, with fault injection.
//! It serves resources by path, honours `HEAD`, `Range` and `If-Range`, and records its requests.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

/// What goes wrong with one response.
pub enum Fault {
    Status(u16),
    /// A status, with a header such as `Retry-After: 1`.
    StatusWithHeader(u16, String),
    /// The connection closes after this many bytes of the body.
    TruncateAfter(usize),
}

#[derive(Clone)]
pub struct Resource {
    pub status: u16,
    /// Lines such as `Location: /other`.
    pub headers: Vec<String>,
    pub body: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    /// The offset from which the body was sent.
    pub range_start: usize,
    pub authorization: Option<String>,
    pub time: Instant,
}

pub struct State {
    pub resources: HashMap<String, Resource>,
    /// The response for any other path.
    pub not_found: Resource,
    /// One for each of the next requests.
    pub faults: VecDeque<Fault>,
    pub requests: Vec<Request>,
}

pub struct WebServer {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl WebServer {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State {
            resources: HashMap::new(),
            not_found: Resource { status: 404, headers: Vec::new(), body: Vec::new() },
            faults: VecDeque::new(),
            requests: Vec::new(),
        }));
        let server = Self { url, state: state.clone() };
        std::thread::spawn(move || {
            for connection in listener.incoming() {
                handle_connection(connection.unwrap(), &state);
            }
        });
        server
    }

    pub fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn serve(&self, path: &str, content: impl Into<Vec<u8>>) {
        self.serve_resource(path, 200, Vec::new(), content);
    }

    pub fn serve_resource(
        &self,
        path: &str,
        status: u16,
        headers: Vec<String>,
        body: impl Into<Vec<u8>>,
    ) {
        let resource = Resource { status, headers, body: body.into() };
        self.lock_state().resources.insert(path.into(), resource);
    }

    /// Returns and forgets the requests so far.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.lock_state().requests)
    }
}

/// The unquoted ETag that the server gives for `body`.
pub fn compute_etag(body: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    body.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

fn handle_connection(mut connection: TcpStream, state: &Mutex<State>) {
    let lines = BufReader::new(&connection).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    if !head.is_empty() {
        let response = state.lock().unwrap().build_response(&head);
        // A client that was killed has closed the connection.
        let _ = connection.write_all(&response);
    }
}

impl State {
    fn build_response(&mut self, head: &[String]) -> Vec<u8> {
        let get_header = |name: &str| {
            let mut headers = head.iter().filter_map(|line| line.split_once(": "));
            headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
        };
        let [method, target] = [0, 1].map(|index| head[0].split(' ').nth(index).unwrap());
        let Resource { mut status, mut headers, mut body } =
            self.resources.get(target).unwrap_or(&self.not_found).clone();
        let etag = format!("\"{}\"", compute_etag(&body));
        let range_start: usize = get_header("Range")
            .filter(|_| status == 200 && get_header("If-Range").is_none_or(|tag| tag == etag))
            .map_or(0, |range| range["bytes=".len()..].trim_end_matches('-').parse().unwrap());
        self.requests.push(Request {
            method: method.into(),
            target: target.into(),
            range_start,
            authorization: get_header("Authorization").map(String::from),
            time: Instant::now(),
        });

        if status == 200 {
            headers.push(format!("ETag: {etag}"));
        }
        if range_start >= body.len().max(1) {
            (status, body) = (416, Vec::new());
        } else if range_start > 0 {
            let length = body.len();
            headers.push(format!("Content-Range: bytes {range_start}-{}/{length}", length - 1));
            (status, body) = (206, body.split_off(range_start));
        }
        let mut sent_length = if method == "HEAD" { 0 } else { usize::MAX };
        match self.faults.pop_front() {
            Some(Fault::Status(code)) => (status, headers, body) = (code, vec![], b"error".into()),
            Some(Fault::StatusWithHeader(code, header)) => {
                (status, headers, body) = (code, vec![header], Vec::new());
            }
            Some(Fault::TruncateAfter(length)) => sent_length = sent_length.min(length),
            None => {}
        }
        headers.extend([format!("Content-Length: {}", body.len()), "Connection: close".into()]);
        body.truncate(sent_length);
        [format!("HTTP/1.1 {status} Test\r\n{}\r\n\r\n", headers.join("\r\n")).into(), body]
            .concat()
    }
}
