//! An HTTP client that trusts the same servers as kubectl.
//!
//! Go accepts a server whose certificate is itself the kubeconfig's authority, as `openssl req -x509` makes one.
//! rustls refuses any authority's certificate from a server, and kube has no way to pass it a verifier.

use std::sync::Arc;
use std::time::Duration;

use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tower::{BoxError, ServiceBuilder};

use crate::error::{Context, Result};

const ACTION: &str = "use the kubeconfig's certificates and credentials";
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

/// Proxies, the system's roots and a rotating authority file are left to kube.
pub fn client(config: Config) -> Result<Client> {
    let is_direct = config.proxy_url.is_none() && config.root_cert_file.is_none() && !config.accept_invalid_certs;
    let Some(roots) = config.root_cert.clone().filter(|_| is_direct) else {
        return Client::try_from(config).or_cannot(ACTION);
    };
    let mut tls = config.rustls_client_config().or_cannot(ACTION)?;
    let verifier = Verifier::new(roots, tls.crypto_provider().clone())?;
    tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name.try_into().or_cannot(ACTION)?));
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_LIMIT));
    let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(https.enable_http1().wrap_connector(tcp));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().or_cannot(ACTION)?)
        .layer(config.extra_headers_layer().or_cannot(ACTION)?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(Client::new(service, config.default_namespace))
}

#[derive(Debug)]
struct Verifier {
    roots: Vec<CertificateDer<'static>>,
    strict: Arc<WebPkiServerVerifier>,
}

impl Verifier {
    fn new(roots: Vec<Vec<u8>>, provider: Arc<CryptoProvider>) -> Result<Self> {
        let (roots, mut store): (Vec<_>, _) = (roots.into_iter().map(Into::into).collect(), RootCertStore::empty());
        store.add_parsable_certificates(roots.iter().cloned());
        let strict = WebPkiServerVerifier::builder_with_provider(store.into(), provider).build().or_cannot(ACTION)?;
        Ok(Self { roots, strict })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.strict.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The dates are checked before this refusal is made, and the name after it.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(why)))
                if self.roots.contains(certificate) && format!("{why:?}").contains("CaUsedAsEndEntity") =>
            {
                verify_server_name(&certificate.try_into()?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.strict.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.strict.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.strict.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn authority(last_year: i32) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        (params.is_ca, params.not_after) = (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(last_year, 1, 1));
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
    }

    #[test]
    fn a_server_may_present_the_authority_itself_but_no_other() {
        crate::tls::choose_provider();
        let (trusted, expired) = (authority(4000), authority(2001));
        let provider = CryptoProvider::get_default().unwrap().clone();
        let verifier = Verifier::new(vec![trusted.to_vec(), expired.to_vec()], provider).unwrap();
        let accepts = |certificate: &CertificateDer, name: &str| {
            verifier.verify_server_cert(certificate, &[], &name.try_into().unwrap(), &[], UnixTime::now()).is_ok()
        };
        assert!(accepts(&trusted, "127.0.0.1"));
        assert!(!accepts(&trusted, "127.0.0.2"));
        assert!(!accepts(&expired, "127.0.0.1"));
        assert!(!accepts(&authority(4000), "127.0.0.1"));
    }
}
