//! Talking to a host: one line of JSON each way, over loopback, since a socket file's path may be too long.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::ports::Ports;
use crate::error::{Context, Error, Result};
use crate::files;

const CONTACT_FILE: &str = "host.json";
const LONGEST_MESSAGE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Request {
    Ping,
    /// Answered only when the cluster breaks.
    AwaitFailure,
    Restart {
        member: u8,
    },
    /// Answered by the host's exit.
    Stop,
}

/// How to reach a host. It lies in the host's private folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contact {
    pub pid: i32,
    pub ports: Ports,
    /// The cluster's one credential: the host, the API server and Redis all ask for it.
    pub token: String,
}

impl std::fmt::Debug for Contact {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Contact").field("pid", &self.pid).field("ports", &self.ports).finish_non_exhaustive()
    }
}

impl Contact {
    pub fn read(dir: &Path) -> Result<Self> {
        read_json(&dir.join(CONTACT_FILE))
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        files::write_private(&dir.join(CONTACT_FILE), files::to_json(self))
    }

    pub async fn ask(&self, request: Request) -> Result<()> {
        let exchange = async {
            let mut stream = TcpStream::connect(self.ports.control()).await.ok()?;
            send(&mut stream, &(&self.token, request)).await?;
            receive::<Result<(), String>>(&mut stream).await
        };
        exchange
            .await
            .unwrap_or_else(|| Err("the local cluster's host process has ended".into()))
            .map_err(Error::environment)
    }

    /// Serves one connection. A caller without the token gets no answer.
    pub async fn answer<F>(&self, mut stream: TcpStream, handle: impl FnOnce(Request) -> F) -> Option<()>
    where
        F: Future<Output = Result<()>>,
    {
        let (_, request) = receive::<(String, Request)>(&mut stream).await.filter(|(token, _)| *token == self.token)?;
        let result = tokio::select! {
            result = handle(request) => result,
            _ = stream.read_u8(), if matches!(request, Request::AwaitFailure) => return None,
        };
        send(&mut stream, &result.map_err(|error| error.to_string())).await
    }
}

async fn send(stream: &mut TcpStream, message: &impl Serialize) -> Option<()> {
    stream.write_all((serde_json::to_string(message).ok()? + "\n").as_bytes()).await.ok()
}

async fn receive<T: DeserializeOwned>(stream: &mut TcpStream) -> Option<T> {
    let line = BufReader::new(stream.take(LONGEST_MESSAGE)).lines().next_line().await.ok()??;
    serde_json::from_str(&line).ok()
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let action = format!("read {}", path.display());
    serde_json::from_slice(&std::fs::read(path).or_cannot(&action)?).or_cannot(&action)
}
