//! The lane that a script would run: the same programs with their default settings, started in series.
//!
//! It borrows our simulated nodes and our bundle. Argo CD's CRDs are our open-schema ones, which are quicker to load,
//! unless `ARGOCD_CRDS` names a folder with the real ones.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use shakedown::testing::{LocalCluster, program_blocking};

use crate::measure::{Server, output};
use crate::seed::ARGOCD_CRDS;
use crate::{Result, write};

pub const ROLE: &str = "--scripted-lane";

const APPLICATION_HEALTH: &str = include_str!("../../src/cluster/local/assets/application-health.lua");
const START_POLL: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_secs(1);
const HOLD: Duration = Duration::from_secs(1);
const LIMIT: Duration = Duration::from_secs(300);

/// Runs in the row's folder, and prints how many seconds the deployer itself took.
pub fn run(args: &[String]) -> Result {
    let [deployer, registry, charts] = args else { return Err("expected a deployer, a registry and a count".into()) };
    let (charts, mut lane) = (charts.parse()?, Lane { servers: Vec::new(), dir: tempfile::tempdir_in(".")? });
    lane.start_control_plane()?;
    let _nodes = LocalCluster::builder().nodes("system", 2, None).beside(lane.path("kubeconfig")?).start_blocking()?;
    let start;
    if deployer == "argocd" {
        lane.start_argocd(registry)?;
        output(lane.command(&format!("oras push --plain-http {registry}/stack:run-peer ."))?.current_dir("bundle"))?;
        start = Instant::now();
        output(&mut lane.command("kubectl apply -f bundle/app-of-apps.yaml")?)?;
        let is_ready =
            |app: &Value| app["status"]["sync"]["status"] == "Synced" && app["status"]["health"]["status"] == "Healthy";
        until("Argo CD", POLL, || lane.all("applications", charts + 1, is_ready))?;
    } else {
        start = Instant::now();
        output(lane.command("helmfile sync")?.current_dir("bundle"))?;
    }
    println!("{}", start.elapsed().as_secs_f64());
    let gate = || lane.all("deployments", charts, |deployment| deployment["status"]["availableReplicas"] == 1);
    until("the gate", POLL, gate)?;
    std::thread::sleep(HOLD);
    gate()
}

struct Lane {
    servers: Vec<Server>,
    dir: tempfile::TempDir,
}

impl Lane {
    fn path(&self, name: &str) -> Result<String> {
        Ok(std::path::absolute(self.dir.path().join(name))?.display().to_string())
    }

    /// In `line`, `@` stands for the lane's folder.
    fn command(&self, line: &str) -> Result<Command> {
        let mut words = line.split_whitespace();
        let (program, dir) = (program_blocking(words.next().unwrap_or_default())?, self.path("")?);
        let path = format!("{}:{}", program_blocking("helm")?.with_file_name("").display(), std::env::var("PATH")?);
        let mut command = Command::new(program);
        command
            .args(words.map(|word| word.replace('@', &dir)))
            .env("KUBECONFIG", self.path("kubeconfig")?)
            .env("PATH", path);
        Ok(command)
    }

    fn serve(&mut self, line: &str) -> Result {
        self.servers.push(Server::start(&mut self.command(line)?)?);
        Ok(())
    }

    fn until_succeeds(&self, line: &str) -> Result {
        until(line, START_POLL, || output(&mut self.command(line)?).map(drop))
    }

    fn all(&self, kind: &str, count: usize, is_ready: impl Fn(&Value) -> bool) -> Result {
        let list: Value =
            serde_json::from_str(&output(&mut self.command(&format!("kubectl get {kind} -A -o json"))?)?)?;
        let ready = list["items"].as_array().into_iter().flatten().filter(|item| is_ready(item)).count();
        if ready == count { Ok(()) } else { Err(format!("{ready} of {count} {kind} are ready").into()) }
    }

    fn start_control_plane(&mut self) -> Result {
        let [etcd, peer, api] = free_ports()?;
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let token = hex::encode(getrandom::u64()?.to_le_bytes());
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "peer",
            "clusters": [{"name": "peer", "cluster": {"server": format!("https://127.0.0.1:{api}"), "certificate-authority": self.path("cert.pem")?}}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "peer", "context": {"cluster": "peer", "user": "admin", "namespace": "argocd"}}],
        });
        let files = [
            ("cert.pem", identity.cert.pem()),
            ("key.pem", identity.signing_key.serialize_pem()),
            ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
            ("kubeconfig", kubeconfig.to_string()),
        ];
        files.into_iter().try_for_each(|(name, text)| write(&self.dir.path().join(name), text))?;

        // No script would wait on the disk or on an election for a cluster that it is about to throw away.
        self.serve(&format!(
            "etcd --data-dir=@etcd --unsafe-no-fsync --heartbeat-interval=5 --election-timeout=50 --listen-peer-urls=http://127.0.0.1:{peer} \
             --listen-client-urls=http://127.0.0.1:{etcd} --advertise-client-urls=http://127.0.0.1:{etcd}"
        ))?;
        until_listening(&format!("127.0.0.1:{etcd}"))?;
        self.serve(&format!(
            "kube-apiserver --etcd-servers=http://127.0.0.1:{etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --secure-port={api} --endpoint-reconciler-type=none --tls-cert-file=@cert.pem --tls-private-key-file=@key.pem \
             --token-auth-file=@tokens.csv --authorization-mode=RBAC --service-account-issuer=https://kubernetes.default.svc \
             --service-account-key-file=@cert.pem --service-account-signing-key-file=@key.pem --service-cluster-ip-range=10.96.0.0/16"
        ))?;
        until_listening(&format!("127.0.0.1:{api}"))?;
        self.until_succeeds("kubectl get --raw /readyz")?;
        let client = "--kubeconfig=@kubeconfig --leader-elect=false --secure-port=0";
        self.serve(&format!(
            "kube-controller-manager {client} --service-account-private-key-file=@key.pem --root-ca-file=@cert.pem"
        ))?;
        self.serve(&format!("kube-scheduler {client}"))?;
        self.until_succeeds("kubectl get serviceaccount default -n default")
    }

    fn start_argocd(&mut self, registry: &str) -> Result {
        self.serve(&format!("crane registry serve --address={registry}"))?;
        until_listening(registry)?;
        fs::write(self.path("crds.yaml")?, ARGOCD_CRDS)?;
        let crds = std::env::var("ARGOCD_CRDS").or(self.path("crds.yaml"))?;
        output(self.command("kubectl apply --server-side -f")?.arg(crds))?;
        self.until_succeeds("kubectl get appprojects,applications")?;
        fs::write(self.path("settings.json")?, argocd_settings(registry).to_string())?;
        output(&mut self.command("kubectl apply -f @settings.json")?)?;

        let [redis, repo] = free_ports()?;
        self.serve(&format!("redis-server --bind 127.0.0.1 --port {redis} --dir @"))?;
        let servers = [
            (
                "argocd-repo-server",
                format!("--address=127.0.0.1 --port={repo} --metrics-address=127.0.0.1 --disable-tls"),
            ),
            ("argocd-application-controller", format!("--repo-server=127.0.0.1:{repo} --repo-server-plaintext")),
        ];
        for (name, flags) in servers {
            let mut command = self.command(&format!("argocd {flags} --redis=127.0.0.1:{redis} --metrics-port=0"))?;
            command.envs([
                ("ARGOCD_BINARY_NAME", name),
                ("ARGOCD_GPG_ENABLED", "false"),
                ("ARGOCD_FAKE_IN_CLUSTER", "true"),
            ]);
            for variable in ["TMPDIR", "ARGOCD_TLS_DATA_PATH", "ARGOCD_SSH_DATA_PATH", "ARGOCD_PLUGINSOCKFILEPATH"] {
                fs::create_dir_all(self.path(variable)?)?;
                command.env(variable, self.path(variable)?);
            }
            self.servers.push(Server::start(&mut command)?);
            until_listening(&format!("127.0.0.1:{repo}"))?;
        }
        Ok(())
    }
}

fn argocd_settings(registry: &str) -> Value {
    let metadata = |name| json!({"name": name, "labels": {"app.kubernetes.io/part-of": "argocd"}});
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "argocd"}},
        {
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("argocd-cm"),
            "data": {"resource.customizations.health.argoproj.io_Application": APPLICATION_HEALTH},
        },
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata("argocd-secret"), "stringData": {"server.secretkey": "unused"}},
        {
            "apiVersion": "v1", "kind": "Secret",
            "metadata": {"name": "registry", "labels": {"argocd.argoproj.io/secret-type": "repo-creds"}},
            "stringData": {"type": "oci", "url": format!("oci://{registry}"), "insecureOCIForceHttp": "true"},
        },
        {
            "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": metadata("default"),
            "spec": {
                "sourceRepos": ["*"],
                "destinations": [{"server": "*", "namespace": "*"}],
                "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
            },
        },
    ]})
}

fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let (mut ports, mut held) = ([0; N], Vec::new());
    for port in &mut ports {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        *port = listener.local_addr()?.port();
        held.push(listener);
    }
    Ok(ports)
}

pub fn until_listening(address: &str) -> Result {
    until(address, START_POLL, || Ok(TcpStream::connect(address).map(drop)?))
}

fn until(what: &str, pause: Duration, probe: impl Fn() -> Result) -> Result {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(()) => return Ok(()),
            Err(error) if start.elapsed() > LIMIT => return Err(format!("gave up waiting for {what}: {error}").into()),
            Err(_) => std::thread::sleep(pause),
        }
    }
}
