//! TCP sockets, as the kernel lists them. Nothing here connects to a port.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use super::platform::net::{is_on_our_network, tcp_listeners, tcp_sockets, tcp_traffic};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TcpSocket {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub state: TcpState,
    /// Zero for a connection that has not been accepted yet.
    pub inode: u64,
    /// Who made it.
    pub user: u32,
}

impl TcpSocket {
    pub fn is_far_end_of(&self, near: &Self) -> bool {
        (self.local, self.remote) == (near.remote, near.local)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TcpState {
    Listening,
    Established,
    /// One end has stopped sending, and may still wait for an answer.
    HalfClosed,
    /// At least this long ago. The kernel remembers a connection for a minute.
    Closed(Duration),
}

/// `address` with an IPv4-mapped host unmapped, so that both ends of a connection spell it alike.
pub(super) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// What one end of a connection has sent.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Traffic {
    pub bytes: u64,
    pub segments: u64,
    pub silent_for: Duration,
    /// It has sent since it last received.
    #[serde(default)]
    pub is_unanswered: bool,
}

/// Whether a server could listen on this port at any address.
pub fn is_free(port: u16) -> bool {
    let is_taken = |host: &str| {
        std::net::TcpListener::bind((host, port)).is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse)
    };
    !is_taken("0.0.0.0") && !is_taken("::")
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds and is small")]
pub fn tls_with_system_roots() -> ureq::tls::TlsConfig {
    let tls = ureq::tls::TlsConfig::builder().root_certs(ureq::tls::RootCerts::PlatformVerifier);
    #[cfg(target_os = "linux")]
    return tls.unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into()).build();
    #[cfg(target_os = "macos")]
    return tls.provider(ureq::tls::TlsProvider::NativeTls).build();
}
