//! One address in front of several API servers.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::net::{TcpListener, TcpStream};

/// Passes each connection to one of the servers in rotation.
#[derive(Clone, Default)]
pub struct Balancer(Arc<Mutex<BTreeSet<SocketAddr>>>);

impl Balancer {
    pub async fn serve(self, listener: TcpListener) {
        loop {
            let client = super::host::accept(&listener).await;
            let mut servers: Vec<_> = self.rotation().iter().copied().collect();
            fastrand::shuffle(&mut servers);
            tokio::spawn(relay(client, servers));
        }
    }

    pub fn rotation(&self) -> MutexGuard<'_, BTreeSet<SocketAddr>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Uses the first of the servers that accepts.
async fn relay(mut client: TcpStream, servers: Vec<SocketAddr>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(servers.as_slice()).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
