//! The process's TLS provider, and the servers that use it.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{Error, ServerConfig};

/// Must be called before any client is built. A provider that the host program chose stays.
pub fn choose_provider() {
    #[expect(deprecated, reason = "kube and rcgen build on ring, and a second provider would double the C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// The settings of a server that presents this identity, and asks its clients for none.
pub fn server(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<Arc<ServerConfig>, Error> {
    let provider = CryptoProvider::get_default().ok_or_else(|| Error::General("TLS is not set up".into()))?;
    let config = ServerConfig::builder_with_provider(provider.clone());
    config.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key).map(Arc::new)
}
