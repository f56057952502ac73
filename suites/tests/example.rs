//! A suite as a user would write it: install something on a local cluster, then ask the gate about it.

use std::error::Error;
use std::time::Duration;

use k8s_openapi::api::apps::v1::DaemonSet;
use serde_json::json;
use shakedown::testing::LocalCluster;
use shakedown::{Target, Verdict, Wait};

#[tokio::test]
async fn gpus_are_offered_only_under_a_device_plugin() -> Result<(), Box<dyn Error>> {
    let cluster = LocalCluster::builder().nodes("gpu", 2, Some("h100")).start().await?;
    let target = Target::kubeconfig(cluster.kubeconfig());
    let gate = Wait::gate().gpus(2, 8).hold(Duration::from_secs(1));

    let before = gate.clone().timeout(Duration::from_secs(4)).on(&target).await?;
    assert_eq!(before.verdict, Verdict::Pending, "{before:#?}");

    let plugin = serde_json::from_value(json!({
        "metadata": {"name": "device-plugin"},
        "spec": {
            "selector": {"matchLabels": {"app": "device-plugin"}},
            "template": {
                "metadata": {"labels": {"app": "device-plugin"}},
                "spec": {
                    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
                    "containers": [{"name": "plugin", "image": "images.example/k8s-device-plugin:1"}],
                },
            },
        },
    }))?;
    let daemon_sets = kube::Api::<DaemonSet>::namespaced(cluster.client().await?, "kube-system");
    daemon_sets.create(&Default::default(), &plugin).await?;

    let gate = gate.check("schedulable", "nodes", ".spec.unschedulable != true");
    gate.timeout(Duration::from_secs(120)).on(&target).await?.assert_passed();
    Ok(())
}
