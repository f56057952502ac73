//! What a cloud provider would supply: volumes and load balancer addresses.

use serde_json::{Value, json};

use super::resources::{INGRESSES, SERVICES, VOLUMES};
use super::runtime::Outcome;
use super::world::World;
use crate::model::{Object, ObjectId, kinds};

const PROVISIONER: &str = "shakedown.dev/simulated";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

pub fn default_storage_class() -> Value {
    let annotations = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    json!({"metadata": {"name": "simulated", "annotations": annotations}, "provisioner": PROVISIONER})
}

/// Makes a volume for each claim that a provisioner would serve, and deletes those whose claim has gone.
pub async fn provision(world: &World) -> Outcome {
    for claim in world.cache.all(&kinds::PVC) {
        let class = world.cache.get(&kinds::STORAGE_CLASS.id("", claim.at("spec.storageClassName").text()));
        let name = format!("pvc-{}", claim.at("metadata.uid").text());
        if wants_volume(&claim, class.as_ref()) && world.cache.get(&VOLUMES.kind.id("", &name)).is_none() {
            world.client.create(&VOLUMES, volume(&name, &claim)).await?;
        }
    }
    for volume in world.cache.all(&VOLUMES.kind) {
        let is_released =
            volume.at("status.phase").text() == "Released" && !volume.at("metadata.deletionTimestamp").exists();
        if is_released && volume.annotation(PROVISIONED_BY) == Some(PROVISIONER) {
            world.client.delete(&VOLUMES, volume.id(), json!({})).await?;
        }
    }
    Ok(())
}

fn wants_volume(claim: &Object, class: Option<&Object>) -> bool {
    let is_dynamic = !claim.at("spec.storageClassName").text().is_empty()
        && claim.at("spec.volumeName").text().is_empty()
        && class.is_none_or(|class| class.at("provisioner").text() != "kubernetes.io/no-provisioner");
    let awaits_a_pod = class.is_some_and(|class| class.at("volumeBindingMode").text() == "WaitForFirstConsumer")
        && claim.annotation("volume.kubernetes.io/selected-node").is_none();
    is_dynamic && !awaits_a_pod
}

fn volume(name: &str, claim: &Object) -> Value {
    let asked = |path: &str| claim.at("spec").at(path).to_json();
    json!({
        "metadata": {"name": name, "annotations": {PROVISIONED_BY: PROVISIONER}},
        "spec": {
            "capacity": {"storage": asked("resources.requests.storage")},
            "accessModes": asked("accessModes"),
            "volumeMode": asked("volumeMode"),
            "storageClassName": asked("storageClassName"),
            "persistentVolumeReclaimPolicy": "Delete",
            "hostPath": {"path": format!("/simulated/{name}")},
            "claimRef": {
                "apiVersion": "v1", "kind": "PersistentVolumeClaim",
                "namespace": claim.namespace(), "name": claim.name(), "uid": claim.at("metadata.uid").text(),
            },
        },
    })
}

/// Gives an Ingress or a LoadBalancer Service an address from a range that is reserved for documentation.
pub async fn give_address(world: &World, id: &ObjectId) -> Outcome {
    let Some(object) = world.cache.get(id) else { return Ok(()) };
    let resource = match object.at("spec.type").text() {
        _ if id.kind == kinds::INGRESS => INGRESSES,
        "LoadBalancer" => SERVICES,
        _ => return Ok(()),
    };
    if !object.at("status.loadBalancer.ingress").exists() {
        let address = format!("203.0.113.{}", fastrand::u8(1..255));
        world.client.patch_status(&resource, &object, json!({"loadBalancer": {"ingress": [{"ip": address}]}})).await?;
    }
    Ok(())
}
