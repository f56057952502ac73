//! Moving pods off a node, within their disruption budgets.

use futures::future::try_join_all;
use http::Method;
use serde_json::json;

use crate::api::{Api, Request};
use crate::config::drill::Drill;
use crate::deadline::{Attempt, Deadline};
use crate::error::{Error, Result};
use crate::model::{Field, Finding, Object, State, kinds};

/// The pods that a drain of this node evicts.
pub async fn pods(api: &Api, node: &str, deadline: &Deadline) -> Result<Vec<Object>> {
    let pods = api.list_by_fields(&kinds::POD, None, &format!("spec.nodeName={node}"), deadline).await?;
    Ok(pods.into_iter().filter(must_move).collect())
}

/// Static pods and DaemonSets' pods belong to their node, and finished ones lose nothing.
fn must_move(pod: &Object) -> bool {
    pod.annotation("kubernetes.io/config.mirror").is_none()
        && controller(pod).key("kind").text() != "DaemonSet"
        && !["Succeeded", "Failed"].contains(&pod.at("status.phase").text())
}

fn controller(pod: &Object) -> Field<'_> {
    pod.at("metadata.ownerReferences").items().find(|owner| owner.key("controller").is_true()).unwrap_or_default()
}

/// Why evicting this pod would lose something that the config has not agreed to lose.
pub fn objection(pod: &Object, config: &Drill) -> Option<Finding> {
    let has_data = pod.at("spec.volumes").items().any(|volume| volume.key("emptyDir").exists());
    let message = if !controller(pod).exists() && !config.force {
        "no controller would replace this pod; move it, or set `drill.force`"
    } else if has_data && !config.delete_empty_dir_data {
        "its emptyDir data would be lost; move it, or set `drill.deleteEmptyDirData`"
    } else {
        return None;
    };
    Some(Finding::new(pod.id(), State::Fail, "NotEvictable", message))
}

/// Returns once every one of the pods is gone.
pub async fn evict(api: &Api, pods: &[Object], deadline: &Deadline) -> Result<()> {
    try_join_all(pods.iter().map(|pod| evict_one(api, pod, deadline))).await.map(drop)
}

async fn evict_one(api: &Api, pod: &Object, deadline: &Deadline) -> Result<()> {
    let (name, namespace, uid) = (pod.name(), pod.namespace(), pod.at("metadata.uid").text());
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": uid}},
    });
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction");
    let request = Request::write(Method::POST, path, "application/json", &eviction);
    let gone = || async {
        let found = api.get(pod.id(), deadline).await?.filter(|found| found.at("metadata.uid").text() == uid);
        let Some(found) = found else { return Ok(()) };
        if found.at("metadata.deletionTimestamp").exists() {
            return Err(Attempt::again("it is still terminating"));
        }
        // A disruption budget answers 429, which `attempt` takes for a passing failure.
        match api.attempt(&request).await? {
            Ok(_) => Err(Attempt::again("it is still terminating")),
            Err(refused) if may_pass(refused.code, &refused.message) => Err(Attempt::again(Error::from(refused))),
            Err(refused) => Err(Error::from(refused).into()),
        }
    };
    deadline.retry(format!("evicting {} in {namespace}", pod.id()), gone).await
}

/// The pod has gone or changed meanwhile, its budget was being written to, or its namespace is about to delete it.
fn may_pass(code: u16, message: &str) -> bool {
    [404, 409].contains(&code) || code == 403 && message.contains("because it is being terminated")
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn pod(owner: Option<&str>, annotations: Value, volumes: Value) -> Object {
        let owners: Vec<_> = owner.iter().map(|kind| json!({"kind": kind, "controller": true})).collect();
        let metadata = json!({"name": "p", "namespace": "n", "ownerReferences": owners, "annotations": annotations});
        Object::from_json(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"volumes": volumes}}),
        )
        .unwrap()
    }

    #[test]
    fn pods_that_belong_to_the_node_stay() {
        assert!(!must_move(&pod(Some("DaemonSet"), json!({}), json!([]))));
        assert!(!must_move(&pod(Some("Node"), json!({"kubernetes.io/config.mirror": "x"}), json!([]))));
        assert!(must_move(&pod(Some("ReplicaSet"), json!({}), json!([]))));
    }

    #[test]
    fn only_a_namespace_s_end_excuses_a_forbidden_eviction() {
        assert!(may_pass(403, "unable to create new content in namespace n because it is being terminated"));
        assert!(!may_pass(403, "User \"u\" cannot create resource \"pods/eviction\""));
    }

    #[test]
    fn losing_a_pod_or_its_data_takes_the_configs_consent() {
        let consent = Drill { force: true, delete_empty_dir_data: true, ..Drill::default() };
        for pod in [pod(None, json!({}), json!([])), pod(Some("ReplicaSet"), json!({}), json!([{"emptyDir": {}}]))] {
            assert!(objection(&pod, &Drill::default()).is_some());
            assert_eq!(objection(&pod, &consent), None);
        }
    }
}
