//! A loopback proxy in front of the real API server, which breaks what the test tells it to. It passes on reads only.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use http_body_util::BodyExt;
use serde_json::{Value, json};
use shakedown_suites::{Sandbox, eventually};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::broadcast;

use crate::cluster::Cluster;

#[derive(Clone, Debug)]
pub struct Seen {
    pub path: String,
    pub token: String,
    pub at: Instant,
}

impl Seen {
    pub fn is_watch_of(&self, plural: &str) -> bool {
        self.path.contains(&format!("/{plural}?watch=true"))
    }

    pub fn is_list_of(&self, plural: &str) -> bool {
        self.path.split('?').next().unwrap().ends_with(&format!("/{plural}")) && !self.is_watch_of(plural)
    }
}

/// What to do with one request.
#[derive(Clone, Debug)]
pub enum Answer {
    Forward,
    /// A 429 comes with `Retry-After: 1`.
    Status(u16),
    Reset,
    /// The real answer, ended cleanly just before this text.
    CutBefore(&'static str),
    Canned(String),
}

/// What to do to the watches that are open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blow {
    /// They stay open and carry nothing more.
    Mute,
    Reset,
    /// A 410 inside the 200.
    Expire,
}

type Rule = Box<dyn FnMut(&Seen) -> Answer + Send>;

struct Shared {
    upstream: kube::Client,
    rule: Mutex<Rule>,
    seen: Mutex<Vec<Seen>>,
    blows: broadcast::Sender<Blow>,
}

pub struct Proxy {
    shared: Arc<Shared>,
    url: String,
}

impl Proxy {
    /// Also gives a sandbox whose `KUBECONFIG` leads through the proxy.
    pub fn start(cluster: &Cluster) -> (Self, Sandbox) {
        let listener = cluster.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let shared = Arc::new(Shared {
            upstream: cluster.client.clone(),
            rule: Mutex::new(Box::new(|_| Answer::Forward)),
            seen: Mutex::default(),
            blows: broadcast::channel(8).0,
        });
        let proxy = Self { shared: shared.clone(), url: format!("http://{}", listener.local_addr().unwrap()) };
        cluster.runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(BufReader::new(stream), shared.clone()));
            }
        });
        let sandbox = Sandbox::default();
        sandbox.write("kubeconfig", kubeconfig(&proxy.url, json!({})));
        (proxy, sandbox)
    }

    pub fn log_in_as(&self, sandbox: &Sandbox, user: Value) {
        sandbox.write("kubeconfig", kubeconfig(&self.url, user));
    }

    pub fn rule(&self, rule: impl FnMut(&Seen) -> Answer + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
    }

    pub fn strike(&self, blow: Blow) {
        let _ = self.shared.blows.send(blow);
    }

    pub fn seen(&self, wanted: impl Fn(&Seen) -> bool) -> Vec<Seen> {
        self.shared.seen.lock().unwrap().iter().filter(|seen| wanted(seen)).cloned().collect()
    }

    pub fn until_watching(&self, plural: &str) {
        eventually("a watch", || self.seen(|seen| seen.is_watch_of(plural)).pop());
    }
}

pub fn kubeconfig(server: &str, user: Value) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": server}}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    });
    config.to_string()
}

async fn serve(mut stream: BufReader<TcpStream>, shared: Arc<Shared>) -> Option<()> {
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            stream.read_line(&mut head).await.ok().filter(|read| *read > 0)?;
        }
        let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
        let path = head.strip_prefix("GET ").expect("a wait only reads").split(' ').next()?;
        let seen = Seen { path: path.into(), token: header("authorization: Bearer ").into(), at: Instant::now() };
        let mut blows = shared.blows.subscribe();
        let answer = shared.rule.lock().unwrap()(&seen);
        shared.seen.lock().unwrap().push(seen);

        let request = http::Request::get(path).header("accept", header("accept: "));
        let forward = shared.upstream.send(request.body(kube::client::Body::empty()).ok()?);
        let (status, whole) = match answer {
            Answer::Reset => return None,
            Answer::Status(code) => (code, failure(code).to_string()),
            Answer::Canned(text) => (200, text),
            Answer::CutBefore(text) => {
                let body = forward.await.ok()?.into_body().collect_bytes().await.ok()?;
                (200, String::from_utf8_lossy(&body).split(text).next()?.into())
            }
            Answer::Forward => {
                let response = forward.await.ok()?;
                begin(&mut stream, response.status().as_u16()).await?;
                let (mut body, mut is_mute, is_watch) = (response.into_body(), false, path.contains("watch=true"));
                loop {
                    tokio::select! {
                        biased;
                        blow = blows.recv(), if is_watch => match blow.ok()? {
                            Blow::Mute => is_mute = true,
                            Blow::Reset => return None,
                            Blow::Expire => {
                                let event = json!({"type": "ERROR", "object": failure(410)});
                                break chunk(&mut stream, format!("{event}\n").as_bytes()).await?;
                            }
                        },
                        frame = body.frame(), if !is_mute => match frame {
                            Some(frame) => chunk(&mut stream, &frame.ok()?.into_data().ok()?).await?,
                            None => break,
                        },
                    }
                }
                chunk(&mut stream, b"").await?;
                continue;
            }
        };
        begin(&mut stream, status).await?;
        chunk(&mut stream, whole.as_bytes()).await?;
        chunk(&mut stream, b"").await?;
    }
}

fn failure(code: u16) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": "injected"})
}

async fn begin(stream: &mut BufReader<TcpStream>, status: u16) -> Option<()> {
    let retry = if status == 429 { "retry-after: 1\r\n" } else { "" };
    let head = format!("HTTP/1.1 {status} -\r\n{retry}transfer-encoding: chunked\r\n\r\n");
    stream.write_all(head.as_bytes()).await.ok()
}

async fn chunk(stream: &mut BufReader<TcpStream>, bytes: &[u8]) -> Option<()> {
    stream.write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()).await.ok()
}
