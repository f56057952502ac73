//! The distribution registry in a container, on an image that is made from the installed program.

use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use shakedown_suites::{Outcome, Sandbox, program};
use testcontainers::bollard::models::PortBinding;
use testcontainers::core::WaitFor;
use testcontainers::runners::SyncRunner;
use testcontainers::{Container, GenericImage, ImageExt};

pub const USER: &str = "deployer";
const PROGRAM: &str = "/usr/bin/docker-registry";
const IMAGE: &str = "shakedown-test-distribution";

pub struct Distribution {
    pub host: String,
    _container: Container<GenericImage>,
}

impl Distribution {
    /// Also writes its CA's certificate to the sandbox's `ca.pem`.
    pub fn start(sandbox: &Sandbox, password: &str) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Test CA");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
        sandbox.write("ca.pem", authority.pem());
        let config = json!({
            "version": 0.1,
            "storage": {"inmemory": null, "delete": {"enabled": true}},
            "http": {"addr": ":5000", "tls": {"certificate": "/cert.pem", "key": "/key.pem"}},
            "auth": {"htpasswd": {"realm": "test", "path": "/htpasswd"}},
        });
        let files = [
            ("/config.yaml", config.to_string()),
            ("/cert.pem", certificate.pem()),
            ("/key.pem", key.serialize_pem()),
            ("/htpasswd", format!("{USER}:{}\n", bcrypt::hash(password, 4).unwrap())),
        ];
        let loopback = PortBinding { host_ip: Some("127.0.0.1".into()), host_port: Some("0".into()) };
        let request = image().with_wait_for(WaitFor::message_on_stderr("listening on")).with_cmd([
            PROGRAM,
            "serve",
            "/config.yaml",
        ]);
        let request = request.with_host_config_modifier(move |host| {
            host.publish_all_ports = Some(false);
            host.port_bindings = Some([("5000/tcp".to_owned(), Some(vec![loopback.clone()]))].into());
        });
        let request =
            files.into_iter().fold(request, |request, (path, text)| request.with_copy_to(path, text.into_bytes()));
        let container = request.start().unwrap();
        Self { host: format!("127.0.0.1:{}", container.get_host_port_ipv4(5000).unwrap()), _container: container }
    }

    pub fn tags(&self, sandbox: &Sandbox, repository: &str) -> Vec<String> {
        let mut crane = sandbox.program(program("crane"));
        crane.arg("ls").arg(format!("{}/{repository}", self.host)).env("SSL_CERT_FILE", sandbox.path("ca.pem"));
        Outcome::of(&mut crane).exits(0).stdout.lines().map(str::to_owned).collect()
    }
}

/// The program and the libraries that it links, and nothing else, so no image has to be pulled.
fn image() -> GenericImage {
    let script = format!(
        "docker image inspect {IMAGE} >/dev/null 2>&1 || {{ test -x {PROGRAM} && \
         tar -chf - {PROGRAM} $(ldd {PROGRAM} | grep -o '/[^ ]*') | docker import --change 'EXPOSE 5000' - {IMAGE}; }}"
    );
    let built = Command::new("sh").args(["-c", &script]).output().unwrap();
    assert!(built.status.success(), "this needs Docker and Debian's docker-registry package: {built:?}");
    GenericImage::new(IMAGE, "latest")
}
