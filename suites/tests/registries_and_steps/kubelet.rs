//! A stand-in for a real GPU node: it ends pods at once, serves canned logs, and forwards ports to a canned model.

use std::io::Write;
use std::sync::{Arc, Mutex};

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{Api, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;
use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket};

use crate::http::{self, Request, response};

pub const NODE: &str = "hardware";
pub const API_KEY: &str = "key-of-the-model";

/// What every pod prints.
pub type Printed = Arc<Mutex<String>>;

pub async fn start(client: kube::Client) -> Printed {
    let printed = Printed::default();
    let port = serve(printed.clone());
    let resources = json!({"cpu": "8", "memory": "8Gi", "pods": "100", "nvidia.com/gpu": "2"});
    let node = json!({
        "metadata": {"name": NODE, "labels": {"pool": NODE}},
        "status": {
            "capacity": resources, "allocatable": resources,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    });
    let nodes = Api::<Node>::all(client.clone());
    nodes.create(&Default::default(), &serde_json::from_value(node).unwrap()).await.unwrap();
    let taints = json!({"spec": {"taints": [{"key": "dedicated", "effect": "NoSchedule"}]}});
    nodes.patch(NODE, &PatchParams::default(), &Patch::Merge(taints)).await.unwrap();
    tokio::spawn(async move {
        for second in 1.. {
            let time = k8s_openapi::jiff::Timestamp::from_second(second).unwrap().to_string();
            let beat =
                json!({"status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": time}]}});
            let _ = nodes.patch_status(NODE, &PatchParams::default(), &Patch::Merge(beat)).await;
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        }
    });
    let pods = watcher(
        Api::<Pod>::all(client.clone()),
        watcher::Config::default().fields(&format!("spec.nodeName={NODE},status.phase=Pending")),
    );
    tokio::spawn(pods.default_backoff().applied_objects().try_for_each(move |pod| run(client.clone(), pod)));
    printed
}

async fn run(client: kube::Client, pod: Pod) -> Result<(), watcher::Error> {
    let status = match pod.spec.unwrap().restart_policy.as_deref() {
        Some("Always") => json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}),
        _ => json!({"phase": "Succeeded"}),
    };
    let pods = Api::<Pod>::namespaced(client, &pod.metadata.namespace.unwrap());
    let _ = pods
        .patch_status(&pod.metadata.name.unwrap(), &PatchParams::default(), &Patch::Merge(json!({"status": status})))
        .await;
    Ok(())
}

fn serve(printed: Printed) -> u16 {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let tls = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let tls = Arc::new(tls.with_single_cert(vec![identity.cert.der().clone()], key).unwrap());
    let address = http::listen(move |stream| {
        let mut stream = rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone()).unwrap(), stream);
        let Some(request) = Request::read(&mut stream) else { return };
        if request.target.starts_with("/containerLogs/") {
            let _ = stream.write_all(&response(200, &[], &*printed.lock().unwrap()));
        } else if request.target.starts_with("/portForward/") && request.target.ends_with("port=8000") {
            let accept = tungstenite::handshake::derive_accept_key(request.header("sec-websocket-key").as_bytes());
            let headers = format!("Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: {accept}");
            write!(stream, "HTTP/1.1 101 \r\n{headers}\r\nSec-WebSocket-Protocol: v4.channel.k8s.io\r\n\r\n").unwrap();
            let _ = forward(WebSocket::from_raw_socket(stream, Role::Server, None));
        }
    });
    address.port()
}

/// Each frame starts with its channel: 0 for data and 1 for errors. Both channels first say their port.
fn forward(mut socket: WebSocket<impl std::io::Read + Write>) -> tungstenite::Result<()> {
    let frame = |channel: u8, data: &[u8]| Message::binary([&[channel], data].concat());
    [0, 1].into_iter().try_for_each(|channel| socket.send(frame(channel, &8000_u16.to_le_bytes())))?;
    let mut received = Vec::new();
    loop {
        received.extend(socket.read()?.into_data().iter().skip(1));
        if let Some(request) = Request::read(&mut &received[..]) {
            socket.send(frame(0, &model(&request)))?;
            received.clear();
        }
    }
}

fn model(request: &Request) -> Vec<u8> {
    let body = match request.target.as_str() {
        _ if request.header("authorization") != format!("Bearer {API_KEY}") => return response(401, &[], "no key"),
        "/v1/models" => json!({"data": [{"id": "tiny"}]}),
        _ => json!({"choices": [{"message": {"role": "assistant", "content": "Paris."}}]}),
    };
    response(200, &[], body.to_string())
}
