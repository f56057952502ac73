//! The process's TLS provider.

/// Must be called before any client is built. A provider that the host program chose stays.
pub fn choose_provider() {
    #[expect(deprecated, reason = "kube and rcgen build on ring, and a second provider would double the C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
