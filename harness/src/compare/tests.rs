use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::*;
use crate::model::{Deployer, Object, Parity};

const KEY: &str = "0123456789abcdef";

fn object(kind: &str, name: &str, mut body: Value) -> Object {
    (body["apiVersion"], body["kind"], body["metadata"]["name"]) = ("v1".into(), kind.into(), name.into());
    if body["metadata"]["namespace"].is_null() {
        body["metadata"]["namespace"] = "ns".into();
    }
    Object::from_json(body).unwrap()
}

fn secret(password: &str) -> Object {
    object("Secret", "login", json!({"data": {"password": BASE64_STANDARD.encode(password)}}))
}

fn inventory(deployer: Deployer, live: &[Object], renders: [&[Object]; 2], ignore: Value, key: &str) -> Inventory {
    let config = serde_json::from_value(json!({"ignore": ignore})).unwrap();
    let inventory = Inventory::new(
        Installed { deployer, live, hooks: vec![], renders, stack: None },
        &config,
        &Key::new(key).unwrap(),
    );
    serde_json::from_str(&serde_json::to_string(&inventory).unwrap()).unwrap()
}

fn plain(live: &[Object]) -> Inventory {
    inventory(Deployer::Helmfile, live, [live, live], json!([]), KEY)
}

fn compare(a: Inventory, b: Inventory) -> Parity {
    parity(&[("a".into(), a), ("b".into(), b)])
}

fn paths(parity: &Parity) -> Vec<String> {
    parity.differences.iter().map(|difference| format!("{} {}", difference.object, difference.path)).collect()
}

fn hits(parity: &Parity, rule: &str) -> usize {
    parity.set_aside.iter().find(|entry| entry.rule == rule).unwrap().hits
}

#[test]
fn a_looked_up_value_differs_at_its_exact_path() {
    let found = [object("ConfigMap", "x", json!({"data": {"y": "1"}}))];
    let parity = compare(plain(&found), plain(&[object("ConfigMap", "x", json!({})), secret("a")]));
    assert_eq!(paths(&parity), ["ConfigMap/x .data.y", "Secret/login ."]);
    assert_eq!(json!(parity.differences[0].values), json!({"a": "1", "b": null}));
}

#[test]
fn allocated_fields_and_tracking_are_set_aside_unless_the_chart_sets_them() {
    let service = |metadata, ip, port| {
        let ports = json!([{"port": 80, "nodePort": port}, {"port": 81, "nodePort": port}]);
        [object("Service", "s", json!({"metadata": metadata, "spec": {"clusterIP": ip, "ports": ports}}))]
    };
    let render = [object("Service", "s", json!({"spec": {"ports": [{"port": 80}, {"port": 81, "nodePort": 1}]}}))];
    let helm = service(json!({"uid": "1", "labels": {"app.kubernetes.io/managed-by": "Helm"}}), "10.0.0.1", 1);
    let argo = service(json!({"uid": "2", "annotations": {"argocd.argoproj.io/tracking-id": "x"}}), "10.0.0.2", 2);
    let [helm, argo] = [helm, argo].map(|live| inventory(Deployer::Argocd, &live, [&render, &render], json!([]), KEY));
    let parity = compare(helm, argo);
    assert_eq!(paths(&parity), ["Service/s .spec.ports[1].nodePort"]);
    assert_eq!(["allocated", "helm-tracking", "argocd-tracking"].map(|rule| hits(&parity, rule)), [4, 1, 1]);
}

#[test]
fn fluxs_version_suffix_is_set_aside_wherever_it_lands() {
    let stack = |version: &str| {
        let labels = json!({"helm.sh/chart": format!("a-{}", version.replace('+', "_"))});
        let data = json!({"about": format!("version {version} of a"), "image": "a:2.0.0-0123456789ab"});
        [object("ConfigMap", "x", json!({"metadata": {"labels": labels}, "data": data})), secret(version)]
    };
    for (version, suffixed) in [("1.0.0", "1.0.0"), ("v1.0.0-rc.1", "1.0.0-rc.1"), ("1.0.0+b7", "1.0.0")] {
        let (render, live) = (stack(version), stack(&format!("{suffixed}+abcdef012345")));
        let flux = inventory(Deployer::Flux, &live, [&render, &render], json!([]), KEY);
        let parity = compare(plain(&render), flux);
        assert_eq!((paths(&parity), hits(&parity, "flux-chart-version")), (vec![], 3), "{version}");
    }
}

#[test]
fn generated_values_are_set_aside_and_never_saved() {
    let map = |token| object("ConfigMap", "x", json!({"data": {"token": token}}));
    let render = |text| [object("Secret", "login", json!({"stringData": {"password": text}})), map(text)];
    let [a, b] = ["made-in-a", "made-in-b"].map(|text| {
        inventory(Deployer::Helmfile, &[secret(text), map(text)], [&render("1"), &render("2")], json!([]), KEY)
    });
    assert!(!json!(a).to_string().contains("made-in"));
    let parity = compare(a, b);
    assert_eq!((paths(&parity), hits(&parity, "per-render")), (vec![], 4));
}

#[test]
fn secrets_are_compared_and_never_shown() {
    let stack = |password: &str| {
        let annotations = json!({"checksum/secret": "ab".repeat(32)});
        let data = json!({"url": format!("db://u:{password}@host")});
        plain(&[
            secret(password),
            object("ConfigMap", "x", json!({"metadata": {"annotations": annotations}, "data": data})),
        ])
    };
    let parity = compare(stack("hunter-two"), stack("hunter-three"));
    assert_eq!(paths(&parity), ["ConfigMap/x .data.url", "Secret/login .data.password"]);
    let shown = json!([stack("hunter-two"), parity]).to_string();
    assert!(["hunter", "aHVudGVy", "abab", KEY].iter().all(|text| !shown.contains(text)), "{shown}");
    assert!(compare(stack("hunter-two"), stack("hunter-two")).differences.is_empty());
}

#[test]
fn under_different_keys_only_the_names_in_secrets_are_compared() {
    let live = [object("Secret", "login", json!({"data": {"password": "Yg==", "user": "Yg=="}}))];
    let parity =
        compare(plain(&[secret("a")]), inventory(Deployer::Helmfile, &live, [&live, &live], json!([]), &KEY.repeat(2)));
    assert_eq!(paths(&parity), ["Secret/login .data.user"]);
    assert!(parity.notes[0].starts_with("Secret values were not compared"));
}

#[test]
fn secret_values_under_different_keys_are_skipped_unless_the_user_ignores_them() {
    let live = [secret("a")];
    let other = |ignore| inventory(Deployer::Helmfile, &live, [&live, &live], ignore, &KEY.repeat(2));
    assert!(compare(plain(&live), other(json!([]))).skipped_secret_values());
    assert!(!compare(plain(&live), other(json!([{"object": "Secret/login", "reason": "r"}]))).skipped_secret_values());
}

#[rstest::rstest]
#[case::as_rendered("a", "same", false)]
#[case::changed_on_the_cluster("b", "same", true)]
#[case::another_stack("a", "other", true)]
fn secrets_that_one_stack_rendered_need_no_common_key(#[case] live: &str, #[case] stack: &str, #[case] skipped: bool) {
    let side = |live: &str, stack: &str, key: &str| {
        let (live, rendered, stack) = ([secret(live)], [secret("a")], Some(stack.into()));
        let installed =
            Installed { deployer: Deployer::Helmfile, live: &live, hooks: vec![], renders: [&rendered; 2], stack };
        Inventory::new(installed, &Default::default(), &Key::new(key).unwrap())
    };
    let parity = compare(side("a", "same", KEY), side(live, stack, &KEY.repeat(2)));
    assert_eq!((parity.skipped_secret_values(), paths(&parity)), (skipped, vec![]));
}

#[test]
fn a_headless_service_differs_from_one_with_an_address_whatever_the_render_says() {
    let rendered = [object("Service", "s", json!({"spec": {}}))];
    let [headless, one, other] = ["None", "10.96.0.7", "10.96.0.8"].map(|address| {
        let live = [object("Service", "s", json!({"spec": {"clusterIP": address}}))];
        inventory(Deployer::Helmfile, &live, [&rendered, &rendered], json!([]), KEY)
    });
    assert_eq!(paths(&compare(headless, one.clone())), ["Service/s .spec.clusterIP"]);
    assert!(compare(one, other).differences.is_empty());
}

#[test]
fn users_can_accept_a_difference() {
    let ignore =
        json!([{"object": "ConfigMap/*", "path": ".data.y", "reason": "r"}, {"object": "Job/j", "reason": "r"}]);
    let [a, b] = [1, 2].map(|n| {
        let live = [object("ConfigMap", "x", json!({"data": {"y": n, "yy": n}}))];
        inventory(Deployer::Helmfile, &live, [&live, &live], ignore.clone(), KEY)
    });
    let parity = compare(a, b);
    assert_eq!(paths(&parity), ["ConfigMap/x .data.yy"]);
    assert_eq!(["ConfigMap/* .data.y", "Job/j"].map(|rule| hits(&parity, &format!("parity.ignore {rule}"))), [1, 0]);
}

#[test]
fn two_empty_inventories_are_not_equal() {
    assert_eq!(paths(&compare(plain(&[]), plain(&[]))), ["Inventory ."]);
}

#[test]
fn a_hook_under_one_deployer_is_a_note() {
    let mut with_hook = plain(&[secret("a")]);
    with_hook.hooks.insert("Job/upgrade".into());
    let parity = compare(plain(&[secret("a")]), with_hook);
    assert_eq!(
        (paths(&parity), parity.notes),
        (vec![], vec!["The hook Job/upgrade ran under b, and not under a.".into()])
    );
}

#[test]
fn named_items_line_up_but_their_order_counts() {
    let env = |names: &str| {
        plain(&[object("X", "x", json!({"env": Vec::from_iter(names.chars().map(|name| json!({"name": name})))}))])
    };
    assert_eq!(paths(&compare(env("bcd"), env("abcd"))), ["X/x .env[0]"]);
    assert_eq!(paths(&compare(env("ab"), env("ba"))), ["X/x .env[0].name", "X/x .env[1].name"]);
}

#[test]
fn environments_differ_in_just_their_own_fields() {
    let run = |name: &str, environment: &str, replicas| {
        let namespace = format!("tenant-{name}");
        let body = json!({"metadata": {"namespace": namespace}, "spec": {"replicas": replicas, "to": {"namespace": namespace}}});
        let lane = plain(&[
            object("Deployment", "echo", body),
            object("Namespace", &namespace, json!({"metadata": {"namespace": ""}})),
        ]);
        let lanes = ["argocd", "flux"].map(|deployer| (deployer.into(), lane.clone())).into();
        SavedRun { name: name.into(), environment: Some(environment.into()), lanes, unfinished: Vec::new() }
    };
    let parity = between_runs(&run("dev", "dev", 4), &run("prod", "prod", 1));
    assert_eq!(paths(&parity), ["Deployment/echo .spec.replicas"]);
    assert_eq!(json!(parity.differences[0].values), json!({"dev": 4, "prod": 1}));
    let moved = between_runs(&run("old", "dev", 1), &run("new", "dev", 1));
    assert_eq!(paths(&moved), ["Namespace/tenant-old .metadata.name"]);
}
