//! What a kubelet would report for a pod.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::runtime::{condition, stamp, truth};
use super::software::{Program, is_valid_image};
use crate::model::{Field, GroupKind, Object, ObjectId, kinds, sha256};

/// What a pod's fate depends on beside its own spec.
pub trait Host {
    /// Why a container could not read this ConfigMap or Secret, or this key of it.
    fn lacks(&self, source: &ObjectId, key: Option<&str>) -> Option<String>;
    /// The fault that the config injects into this container.
    fn fault(&mut self, pod: &Object, container: Field) -> Option<Fault>;
    /// Whether the init container of this name, or this program, would still be waiting for the GPU stack below it.
    fn holds_back(&mut self, pod: &Object, init_container: Option<&str>, program: Option<Program>) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    ImagePull,
    /// The container exits with an error, and has been restarted this often if it can be.
    Exits {
        restarts: i64,
    },
}

#[derive(Clone, Debug, PartialEq)]
enum State {
    Waiting { reason: &'static str, message: String },
    Running { ready: bool },
    CrashLoop { restarts: i64 },
    Exited { code: i32 },
}

/// Where a pod runs.
pub struct Place<'a> {
    pub host_ip: &'a str,
    pub pod_ip: &'a str,
    pub boot: u32,
    pub now: Timestamp,
}

/// How far a pod gets.
#[derive(Debug)]
pub struct Progress {
    init: Vec<State>,
    main: Vec<State>,
    initialized: bool,
    /// Why a volume cannot be mounted.
    pub mount_failure: Option<String>,
}

pub fn is_finished(pod: &Object) -> bool {
    matches!(pod.at("status.phase").text(), "Succeeded" | "Failed")
}

pub fn runs_once(pod: &Object) -> bool {
    matches!(pod.at("spec.restartPolicy").text(), "Never" | "OnFailure")
}

impl Progress {
    pub fn of(pod: &Object, boot: u32, host: &mut dyn Host) -> Self {
        let (init_specs, main_specs) = (pod.at("spec.initContainers").items(), pod.at("spec.containers").items());
        let has_started = init_specs.clone().chain(main_specs.clone()).any(|spec| has_run(pod, spec, boot));
        let mount_failure = if has_started { None } else { mount_failure(pod, host) };
        let reason = if init_specs.clone().next().is_some() { "PodInitializing" } else { "ContainerCreating" };
        let hint = |why| format!("{why}; if an operator would make it, list it under `cluster.simulate.assumePresent`");
        let not_yet = State::Waiting { reason, message: mount_failure.as_ref().map(hint).unwrap_or_default() };

        let mut initialized = mount_failure.is_none();
        let mut init = Vec::new();
        for spec in init_specs {
            let state = if initialized { init_state(pod, spec, boot, host) } else { not_yet.clone() };
            initialized = matches!(state, State::Exited { code: 0 } | State::Running { ready: true });
            init.push(state);
        }
        let main = main_specs.map(|spec| if initialized { main_state(pod, spec, boot, host) } else { not_yet.clone() });
        let mut progress =
            Self { main: main.collect(), initialized: initialized || init.is_empty(), init, mount_failure };
        if matches!(progress.phase(), "Succeeded" | "Failed") {
            let sidecars = progress.init.iter_mut().filter(|state| matches!(state, State::Running { .. }));
            sidecars.for_each(|state| *state = State::Exited { code: 0 });
        }
        progress
    }

    pub fn is_ready(&self) -> bool {
        self.main.iter().all(|state| *state == State::Running { ready: true })
    }

    pub fn phase(&self) -> &'static str {
        let has_failed = |state: &State| matches!(state, State::Exited { code } if *code != 0);
        if self.init.iter().any(has_failed) {
            "Failed"
        } else if self.main.iter().any(|state| matches!(state, State::Waiting { .. })) {
            "Pending"
        } else if !self.main.iter().all(|state| matches!(state, State::Exited { .. })) {
            "Running"
        } else if self.main.iter().any(has_failed) {
            "Failed"
        } else {
            "Succeeded"
        }
    }

    pub fn status(&self, pod: &Object, place: &Place) -> Value {
        let phase = self.phase();
        let unready = match phase {
            "Succeeded" => "PodCompleted",
            "Failed" => "PodFailed",
            _ => "ContainersNotReady",
        };
        let has_sandbox = self.mount_failure.is_none();
        let own = [
            ("PodReadyToStartContainers", has_sandbox && matches!(phase, "Pending" | "Running"), ""),
            ("Initialized", self.initialized, "ContainersNotInitialized"),
            ("Ready", self.is_ready(), unready),
            ("ContainersReady", self.is_ready(), unready),
            ("PodScheduled", true, ""),
        ];
        let statuses = |specs: &str, states: &[State], is_init: bool| -> Vec<Value> {
            pod.at(specs)
                .items()
                .zip(states)
                .map(|(spec, state)| container_status(pod, spec, state, is_init, place))
                .collect()
        };
        let mut status = json!({
            "phase": phase,
            "observedGeneration": pod.at("metadata.generation").to_json(),
            "conditions": conditions(pod, &own, place.now),
            "hostIP": place.host_ip,
            "hostIPs": [{"ip": place.host_ip}],
            "startTime": pod.at("status.startTime").str().map_or_else(|| stamp(place.now), str::to_owned),
            "initContainerStatuses": statuses("spec.initContainers", &self.init, true),
            "containerStatuses": statuses("spec.containers", &self.main, false),
        });
        if has_sandbox {
            status["podIP"] = json!(place.pod_ip);
            status["podIPs"] = json!([{"ip": place.pod_ip}]);
        }
        status
    }
}

/// The status of a pod whose node has gone down.
pub fn unreachable_status(pod: &Object, now: Timestamp) -> Value {
    json!({"conditions": conditions(pod, &[("Ready", false, "NodeNotReady")], now)})
}

/// The kubelet's own conditions, then those that others wrote.
fn conditions(pod: &Object, own: &[(&str, bool, &str)], now: Timestamp) -> Vec<Value> {
    let others = pod.at("status.conditions").items();
    let others = others.filter(|entry| own.iter().all(|(name, ..)| *name != entry.key("type").text()));
    let own = own.iter().map(|&(name, holds, reason)| {
        condition(pod.condition(name), name, truth(holds), if holds { "" } else { reason }, "", now)
    });
    own.chain(others.map(Field::to_json)).collect()
}

fn init_state(pod: &Object, spec: Field, boot: u32, host: &mut dyn Host) -> State {
    let before = reported(pod, spec);
    if has_run(pod, spec, boot) && before.at("state.terminated.exitCode").int() == Some(0) {
        return State::Exited { code: 0 };
    }
    trouble(pod, spec, boot, host).unwrap_or_else(|| {
        if spec.key("restartPolicy").text() == "Always" {
            State::Running { ready: true }
        } else if host.holds_back(pod, spec.key("name").str(), None) {
            State::Running { ready: false }
        } else {
            State::Exited { code: 0 }
        }
    })
}

fn main_state(pod: &Object, spec: Field, boot: u32, host: &mut dyn Host) -> State {
    trouble(pod, spec, boot, host).unwrap_or_else(|| match runs_once(pod) {
        true => State::Exited { code: 0 },
        false => State::Running { ready: !host.holds_back(pod, None, Program::of(pod, spec)) },
    })
}

/// What keeps a container from starting, or from staying up.
fn trouble(pod: &Object, spec: Field, boot: u32, host: &mut dyn Host) -> Option<State> {
    let image = spec.key("image").text();
    if !is_valid_image(image) {
        let message = format!(
            "Failed to apply default image tag {image:?}: couldn't parse image name {image:?}: invalid reference format"
        );
        return Some(State::Waiting { reason: "InvalidImageName", message });
    }
    let fault = host.fault(pod, spec);
    if fault == Some(Fault::ImagePull) {
        let message = format!("Back-off pulling image {image:?}: ErrImagePull: injected by cluster.simulate.imagePull");
        return Some(State::Waiting { reason: "ImagePullBackOff", message });
    }
    if !has_run(pod, spec, boot)
        && let Some(message) = environment_failure(pod, spec, host)
    {
        return Some(State::Waiting { reason: "CreateContainerConfigError", message });
    }
    match fault? {
        Fault::Exits { .. } if pod.at("spec.restartPolicy").text() == "Never" => Some(State::Exited { code: 1 }),
        Fault::Exits { restarts } => Some(State::CrashLoop { restarts }),
        Fault::ImagePull => None,
    }
}

/// Why a required reference to a ConfigMap or Secret cannot be met. `name` is the key that names the object.
fn unmet(pod: &Object, kind: GroupKind, reference: Field, name: &str, host: &dyn Host) -> Option<String> {
    let source = kind.id(pod.namespace(), reference.key(name).str().filter(|_| !reference.key("optional").is_true())?);
    let mut keys = reference.key("items").items().chain([reference]).map(|item| item.key("key").str());
    keys.find_map(|key| host.lacks(&source, key))
}

fn mount_failure(pod: &Object, host: &dyn Host) -> Option<String> {
    let containers = pod.at("spec.initContainers").items().chain(pod.at("spec.containers").items());
    // A kubelet sets up only the volumes that some container mounts.
    let is_mounted = |volume: &Field| {
        containers
            .clone()
            .flat_map(|spec| spec.key("volumeMounts").items())
            .any(|mount| mount.key("name") == volume.key("name"))
    };
    pod.at("spec.volumes").items().filter(is_mounted).find_map(|volume| {
        let cause = volume.at("projected.sources").items().chain([volume]).find_map(|source| {
            unmet(pod, kinds::CONFIG_MAP, source.key("configMap"), "name", host)
                .or_else(|| unmet(pod, kinds::SECRET, source.key("secret"), "secretName", host))
                .or_else(|| unmet(pod, kinds::SECRET, source.key("secret"), "name", host))
        })?;
        Some(format!("MountVolume.SetUp failed for volume {:?} : {cause}", volume.key("name").text()))
    })
}

fn environment_failure(pod: &Object, spec: Field, host: &dyn Host) -> Option<String> {
    let wholes = spec.key("envFrom").items().map(|from| (from.key("configMapRef"), from.key("secretRef")));
    let keys =
        spec.key("env").items().map(|var| (var.at("valueFrom.configMapKeyRef"), var.at("valueFrom.secretKeyRef")));
    wholes.chain(keys).find_map(|(config_map, secret)| {
        unmet(pod, kinds::CONFIG_MAP, config_map, "name", host)
            .or_else(|| unmet(pod, kinds::SECRET, secret, "name", host))
    })
}

fn reported<'a>(pod: &'a Object, spec: Field) -> Field<'a> {
    let mut statuses = pod.at("status.initContainerStatuses").items().chain(pod.at("status.containerStatuses").items());
    statuses.find(|status| status.key("name").text() == spec.key("name").text()).unwrap_or_default()
}

/// A new boot or a new image makes a new container.
fn container_id(pod: &Object, spec: Field, boot: u32) -> String {
    let (uid, name, image) = (pod.at("metadata.uid").text(), spec.key("name").text(), spec.key("image").text());
    format!("simulated://{}", sha256(format!("{uid} {name} {image} {boot}")))
}

fn has_run(pod: &Object, spec: Field, boot: u32) -> bool {
    reported(pod, spec).key("containerID").str().is_some_and(|id| id == container_id(pod, spec, boot))
}

fn container_status(pod: &Object, spec: Field, state: &State, is_init: bool, place: &Place) -> Value {
    let (before, id) = (reported(pod, spec), container_id(pod, spec, place.boot));
    let is_same = before.key("containerID").text() == id;
    let time = |path: &str| before.at(path).str().filter(|_| is_same).map_or_else(|| stamp(place.now), str::to_owned);
    let exit = |code: i32, under: &str| {
        let (started, finished) = (time(&format!("{under}.startedAt")), time(&format!("{under}.finishedAt")));
        let (reason, message) = if code == 0 { ("Completed", "") } else { ("Error", "injected by cluster.simulate") };
        json!({"terminated": {"exitCode": code, "reason": reason, "message": message, "startedAt": started, "finishedAt": finished}})
    };
    let is_replaced = before.key("containerID").exists() && !is_same && !matches!(state, State::Waiting { .. });
    let restarts = before.key("restartCount").int().unwrap_or_default() + i64::from(is_replaced);
    let is_ready = *state == State::Running { ready: true } || is_init && *state == State::Exited { code: 0 };
    let mut status = json!({
        "name": spec.key("name").text(), "image": spec.key("image").text(), "imageID": "", "containerID": id,
        "ready": is_ready, "started": matches!(state, State::Running { .. }), "restartCount": restarts,
    });
    status["state"] = match state {
        State::Waiting { reason, message } => {
            status["containerID"] = before.key("containerID").to_json();
            json!({"waiting": {"reason": reason, "message": message}})
        }
        State::Running { .. } => json!({"running": {"startedAt": time("state.running.startedAt")}}),
        State::Exited { code } => exit(*code, "state.terminated"),
        State::CrashLoop { restarts: crashes } => {
            status["restartCount"] = json!(restarts.max(*crashes));
            status["lastState"] = exit(1, "lastState.terminated");
            let message =
                format!("back-off restarting failed container={} pod={}", spec.key("name").text(), pod.name());
            json!({"waiting": {"reason": "CrashLoopBackOff", "message": message}})
        }
    };
    status
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::super::runtime::is_applied;
    use super::*;

    /// A node on which no ConfigMap or Secret exists.
    struct Bare(Option<Fault>);

    impl Host for Bare {
        fn lacks(&self, source: &ObjectId, _: Option<&str>) -> Option<String> {
            Some(format!("no {source}"))
        }
        fn fault(&mut self, _: &Object, _: Field) -> Option<Fault> {
            self.0
        }
        fn holds_back(&mut self, _: &Object, init_container: Option<&str>, _: Option<Program>) -> bool {
            init_container == Some("driver-validation")
        }
    }

    fn after_a_pass(mut pod: Value, fault: Option<Fault>, boot: u32, second: i64) -> (Value, bool) {
        (pod["apiVersion"], pod["kind"], pod["metadata"]) = (json!("v1"), json!("Pod"), json!({"name": "p"}));
        let object = Object::from_json(pod.clone()).unwrap();
        let place =
            Place { host_ip: "198.18.0.1", pod_ip: "100.64.0.1", boot, now: Timestamp::from_second(second).unwrap() };
        pod["status"] = Progress::of(&object, boot, &mut Bare(fault)).status(&object, &place);
        let is_unchanged = is_applied(&pod["status"], object.at("status"));
        (pod, is_unchanged)
    }

    const CRASH: Option<Fault> = Some(Fault::Exits { restarts: 3 });

    #[rstest]
    #[case(json!({}), json!({}), None, "Running", "")]
    #[case(json!({"restartPolicy": "Never"}), json!({}), None, "Succeeded", "")]
    #[case(json!({"restartPolicy": "Never"}), json!({}), CRASH, "Failed", "")]
    #[case(json!({"restartPolicy": "OnFailure"}), json!({}), CRASH, "Running", "CrashLoopBackOff")]
    #[case(json!({}), json!({}), Some(Fault::ImagePull), "Pending", "ImagePullBackOff")]
    #[case(json!({}), json!({"image": "App:"}), None, "Pending", "InvalidImageName")]
    #[case(json!({}), json!({"envFrom": [{"secretRef": {"name": "s"}}]}), None, "Pending", "CreateContainerConfigError")]
    #[case(json!({}), json!({"envFrom": [{"secretRef": {"name": "s", "optional": true}}]}), None, "Running", "")]
    #[case(json!({"volumes": [{"name": "v", "secret": {"secretName": "s"}}]}), json!({"volumeMounts": [{"name": "v"}]}), None, "Pending", "ContainerCreating")]
    #[case(json!({"volumes": [{"name": "v", "secret": {"secretName": "s"}}]}), json!({}), None, "Running", "")]
    #[case(json!({"initContainers": [{"name": "driver-validation", "image": "a"}]}), json!({}), None, "Pending", "PodInitializing")]
    fn a_pod_gets_as_far_as_it_would_and_then_rests(
        #[case] mut spec: Value,
        #[case] mut container: Value,
        #[case] fault: Option<Fault>,
        #[case] phase: &str,
        #[case] waiting: &str,
    ) {
        container["name"] = json!("main");
        container.as_object_mut().unwrap().entry("image").or_insert(json!("app:1"));
        spec["containers"] = json!([container]);
        let (pod, _) = after_a_pass(json!({"spec": spec}), fault, 0, 0);
        assert_eq!(pod["status"]["phase"], phase);
        assert_eq!(pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"].as_str().unwrap_or(""), waiting);
        assert!(after_a_pass(pod, fault, 0, 60).1, "a second pass must write nothing");
    }

    #[test]
    fn a_reboot_restarts_containers() {
        let (pod, _) = after_a_pass(json!({"spec": {"containers": [{"name": "main", "image": "a"}]}}), None, 0, 0);
        let (pod, _) = after_a_pass(pod, None, 1, 60);
        assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 1);
    }
}
