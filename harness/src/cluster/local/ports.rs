//! Loopback ports that no other run can take.
//!
//! A host claims a block by listening on its first port, so the kernel is the lock: it holds across users and
//! ends with the process. The blocks lie below the range from which outgoing connections get their ports.

use std::net::{Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

use crate::error::{Error, Result};

const RANGE: std::ops::Range<u16> = 12_000..30_000;
const BLOCK: u16 = 16;

/// A block of ports. Members are counted from 1, and there are at most three.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ports(u16);

impl Ports {
    /// A free block, which is ours for as long as the listener on its [`Self::control`] port lives.
    pub async fn claim() -> Result<(Self, TcpListener)> {
        let mut blocks: Vec<_> = RANGE.step_by(BLOCK.into()).map(Self).collect();
        fastrand::shuffle(&mut blocks);
        for block in blocks {
            if let Ok(claim) = TcpListener::bind(block.control()).await
                && (1..BLOCK).all(|offset| std::net::TcpListener::bind(block.at(offset)).is_ok())
            {
                return Ok((block, claim));
            }
        }
        Err(Error::environment(format!("cannot listen on any block of loopback ports in {RANGE:?}")))
    }

    fn at(self, offset: u16) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.0 + offset).into()
    }

    pub fn control(self) -> SocketAddr {
        self.at(0)
    }

    pub fn api_server(self, member: u8) -> SocketAddr {
        self.at(u16::from(member))
    }

    pub fn etcd_client(self, member: u8) -> SocketAddr {
        self.at(3 + u16::from(member))
    }

    pub fn etcd_peer(self, member: u8) -> SocketAddr {
        self.at(6 + u16::from(member))
    }

    pub fn balancer(self) -> SocketAddr {
        self.at(10)
    }

    pub fn registry(self) -> SocketAddr {
        self.at(11)
    }

    pub fn redis(self) -> SocketAddr {
        self.at(12)
    }

    pub fn repo_server(self) -> SocketAddr {
        self.at(13)
    }

    /// Where the controller manager reaches the API servers.
    pub fn controller_manager(self) -> SocketAddr {
        self.at(14)
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[tokio::test]
    async fn claims_held_at_once_share_no_port() {
        let claims = futures::future::try_join_all((0..100).map(|_| Ports::claim())).await.unwrap();
        let addresses = claims.iter().flat_map(|&(ports, _)| {
            let members = (1..=3).flat_map(move |n| [ports.api_server(n), ports.etcd_client(n), ports.etcd_peer(n)]);
            let fronts = [ports.control(), ports.balancer(), ports.controller_manager()];
            members.chain(fronts).chain([ports.registry(), ports.redis(), ports.repo_server()])
        });
        assert_eq!(addresses.unique().count(), 100 * 15);
    }
}
