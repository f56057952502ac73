//! A run takes its artifact away again, and leaves everyone else's.

use serde_json::json;
use shakedown::testing::LocalCluster;
use shakedown_suites::{Outcome, Sandbox, program};

use crate::hosted_registry::{DEPARTING, Hosted, PASSWORD};

const OTHERS: &[u8] = br#"{"schemaVersion": 2}"#;

struct Stack {
    sandbox: Sandbox,
    cluster: LocalCluster,
}

impl Stack {
    fn run(&self, host: &str, provider: &str, id: &str) -> Outcome {
        let kubeconfig = self.cluster.kubeconfig();
        let context = kube::config::Kubeconfig::read_from(&kubeconfig).unwrap().current_context;
        let config = json!({
            "name": "stack",
            "cluster": {"type": "existing", "kubeconfig": kubeconfig, "context": context},
            "registry": {"url": format!("oci://{host}/me/uat"), "plainHttp": true, "provider": provider},
            "components": [{"name": "web", "namespace": "default", "chart": "charts/web"}],
            "gate": {"hold": "0s"},
        });
        self.sandbox.write("shakedown.yaml", config.to_string());
        let mut command = self.sandbox.command(&format!("run --deployer helmfile --run-id {id} --out runs/{id}"));
        command.envs(["GITHUB_API_URL", "AWS_ENDPOINT_URL"].map(|name| (name, format!("http://{host}"))));
        command.envs(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name, "testing")));
        command.envs(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"].map(|name| (name, "/dev/null")));
        Outcome::of(
            command.env("AWS_DEFAULT_REGION", "us-east-1").env_remove("AWS_PROFILE").env("NO_PROXY", "127.0.0.1"),
        )
    }

    /// Runs against a hosted registry, and returns the tags that are left.
    fn tags_after(&self, hosted: &Hosted, provider: &str, id: &str) -> Vec<String> {
        self.run(&hosted.host, provider, id).exits(0);
        let state = hosted.state();
        assert!(state.requests.contains(&format!("PUT /v2/me/uat/stack/manifests/run-{id}")), "{:?}", state.requests);
        state.tags.keys().cloned().collect()
    }
}

#[test]
fn each_provider_deletes_this_runs_artifact_and_no_other() {
    let stack =
        Stack { sandbox: Sandbox::default(), cluster: LocalCluster::builder().registry().start_blocking().unwrap() };
    let (sandbox, crane) = (&stack.sandbox, stack.cluster.registry().unwrap());
    sandbox.write_chart("web", "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}}");

    sandbox.run(&format!("push charts oci://{crane}/me/uat/stack:run-other --plain-http")).exits(0);
    stack.run(&crane, "generic", "crane").exits(0);
    let listed = Outcome::of(sandbox.program(program("crane")).arg("ls").arg(format!("{crane}/me/uat/stack")));
    assert_eq!(listed.exits(0).stdout, "run-other\n");

    let hosted = Hosted::start();
    hosted.state().lacks_repository = true;
    assert_eq!(stack.tags_after(&hosted, "ecr", "ecr"), [""; 0]);

    sandbox.write("docker/config.json", hosted.docker_config(PASSWORD));
    assert_eq!(stack.tags_after(&hosted, "ghcr", "last"), [""; 0]);
    hosted.state().tags.insert(DEPARTING.into(), OTHERS.into());
    assert_eq!(stack.tags_after(&hosted, "ghcr", "raced"), [""; 0]);
    hosted.state().tags.insert("other".into(), OTHERS.into());
    assert_eq!(stack.tags_after(&hosted, "ghcr", "shared"), ["other"]);

    stack.run(&hosted.host, "generic", "stuck").exits(5).says("does not allow deletion").says("oras manifest delete");
}
