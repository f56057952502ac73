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
    // A disruption budget answers 429, which is retried. 404 and 409 mean that this pod has gone already.
    let ask = || async {
        match api.attempt(&request).await? {
            Err(refused) if ![404, 409].contains(&refused.code) => Err(Error::from(refused).into()),
            _ => Ok(()),
        }
    };
    deadline.retry(format!("evicting {} in {namespace}", pod.id()), ask).await?;
    let gone = || async {
        match api.get(pod.id(), deadline).await? {
            Some(found) if found.at("metadata.uid").text() == uid => Err(Attempt::again("it is still terminating")),
            _ => Ok(()),
        }
    };
    deadline.retry(format!("waiting for {} in {namespace} to end", pod.id()), gone).await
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
    fn losing_a_pod_or_its_data_takes_the_configs_consent() {
        let consent = Drill { force: true, delete_empty_dir_data: true, ..Drill::default() };
        for pod in [pod(None, json!({}), json!([])), pod(Some("ReplicaSet"), json!({}), json!([{"emptyDir": {}}]))] {
            assert!(objection(&pod, &Drill::default()).is_some());
            assert_eq!(objection(&pod, &consent), None);
        }
    }
}
