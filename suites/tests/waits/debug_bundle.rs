//! What a failed lane leaves behind for the person who has to find out why.

use serde_json::json;
use shakedown_suites::Sandbox;

use crate::cluster::deployment;

const PASSWORD: &str = "correct-horse";
const ENCODED: &str = "Y29ycmVjdC1ob3JzZQ";

#[test]
fn a_failed_lane_leaves_a_masked_bundle_that_judges_the_same_offline() {
    let sandbox = Sandbox::default();
    let mut web = deployment("shop", "web");
    web["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "DB_PASSWORD", "value": PASSWORD}]);
    // Only the Secret shows that this is one.
    web["spec"]["template"]["spec"]["containers"][0]["args"] = json!(["login", PASSWORD]);
    // The second is what the simulated container says as it exits.
    let values = json!({"a": PASSWORD, "b": "injected by"});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": values});
    sandbox.write_chart("shop", &format!("{web}\n---\n{secret}\n"));
    let config = json!({
        "name": "stack", "deployers": ["helmfile"],
        "cluster": {"nodes": [{"name": "system", "count": 1}], "simulate": {"crashLoop": [{"image": "app"}]}},
        "components": [{"name": "shop", "namespace": "shop", "chart": "charts/shop"}],
        "gate": {"grace": {"CrashLoopBackOff": "1s"}},
    });
    sandbox.write("shakedown.yaml", config.to_string());
    sandbox.run("run --out out").exits(1);

    // Only the lapsed grace makes this a failure: the objects alone read as pending.
    let live = sandbox.json("out/report.json")["lanes"][0]["findings"][0].clone();
    let offline = sandbox.run("judge out/helmfile/debug/objects.json --output json").exits(1).json();
    assert_eq!(live["reason"], "CrashLoopBackOff");
    assert!(live.to_string().contains("*** cluster.simulate") && !live.to_string().contains("injected by"), "{live}");
    assert_eq!(
        [&offline["findings"][0]["object"], &offline["findings"][0]["reason"]],
        [&live["object"], &live["reason"]]
    );

    for (file, text) in [
        ("cluster/unready-pods.json", "DB_PASSWORD"),
        ("cluster/nodes.json", "system"),
        ("events.txt", "Deployment/web"),
        ("helm-releases.txt", "shop/shop revision 1, shop-1.0.0"),
        ("missed.txt", ""),
    ] {
        let content = sandbox.read(&format!("out/helmfile/debug/{file}"));
        assert!(content.contains(text) && !content.is_empty(), "no `{text}` in {file}:\n{content}");
    }
    let files = walkdir::WalkDir::new(sandbox.path("out/helmfile/debug")).into_iter().flatten();
    let files: Vec<_> = files.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect();
    assert!(files.iter().any(|file| file.parent().unwrap().ends_with("controllers")));
    for file in files {
        let content = std::fs::read_to_string(&file).unwrap();
        assert!(!content.contains(PASSWORD) && !content.contains(ENCODED), "{} holds the password", file.display());
    }
}
