//! `matrix`, the scripts in `ci/`, and what the workflows promise.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use rstest::rstest;
use serde_json::{Value, json};
use shakedown_suites::{Outcome, Sandbox, binary, repository};

const EKS: [(&str, &str); 3] =
    [("CLUSTER", "eks"), ("AWS_ROLE_ARN", "arn:aws:iam::000000000000:role/uat"), ("AWS_REGION", "us-east-1")];

fn workflow(name: &str) -> Value {
    serde_saphyr::from_str(&std::fs::read_to_string(repository(".github/workflows").join(name)).unwrap()).unwrap()
}

/// A script of `ci/`, with the inputs of a small local cell.
fn script(sandbox: &Sandbox, words: &str, inputs: &[(&str, &str)]) -> Command {
    let (name, action) = words.split_once(' ').unwrap_or((words, ""));
    let mut command = sandbox.program(repository("ci").join(name));
    command.arg(action).env("SHAKEDOWN", binary()).env("GITHUB_OUTPUT", sandbox.path("output"));
    command.envs([("ACCELERATOR", "h100"), ("INTENT", "tiny"), ("DEPLOYER", "helmfile"), ("CLUSTER", "local")]);
    command.envs([("RUN_ID", "77-1"), ("FITS", "285m")]).envs(inputs.iter().copied());
    command
}

fn with_config(rest: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write_chart("web", "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {a: b}}");
    let stack = "name: tiny\ncomponents: [{name: web, chart: ../charts/web}]\ngate: {hold: 0s}\n";
    sandbox.write("configs/h100-tiny.yaml", format!("{stack}{rest}"));
    sandbox
}

/// Stands in for the binary where only the arguments matter.
fn recorder(sandbox: &Sandbox) -> String {
    let listing = json!({"clusters": [{"id": "sd-a-77-1-x"}, {"id": "sd-a-77-12-x"}, {"id": "sd-a-177-1-x"}]});
    let text = format!("#!/bin/sh\necho \"$SHAKEDOWN_RESERVATION $*\" >>calls\necho '{listing}'\n");
    sandbox.write_script("recorder", &text).display().to_string()
}

#[test]
fn matrix_emits_every_cell_that_is_not_excluded() {
    let sandbox = with_config(
        "deployers: [helmfile, flux]\nenvironments: {dev: {}, prd: {}}\nmatrix:\n  clusters: [local, eks]\n  \
         exclude: [{cluster: eks, environment: dev, reason: too dear}, {deployer: flux, cluster: local}]",
    );
    let ids = |args| {
        let cells = sandbox.run(args).exits(0).json()["include"].take();
        cells.as_array().unwrap().iter().map(|cell| cell["id"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        ids("matrix"),
        "tiny-dev-local-helmfile tiny-prd-local-helmfile tiny-prd-eks-helmfile tiny-prd-eks-flux"
    );
    assert_eq!(ids("matrix --cluster kind --deployer argocd --env dev"), "tiny-dev-kind-argocd");
    sandbox.run("matrix --declared eks --env dev").exits(2).says("too dear").says("no cell is left");
    sandbox.run("matrix --env prod").exits(2).says("did you mean `prd`?");
}

#[test]
fn every_cell_of_the_ready_configs_is_valid() {
    let sandbox = Sandbox::default();
    let mut matrix = sandbox.command("matrix --cluster local,kind --declared eks");
    (Outcome::of(matrix.arg(repository("configs"))).exits(0).says(r#""h100-sample-kind-flux""#))
        .says(r#""h100-training-rehearsal-local-argocd""#)
        .says(r#""h100-training-eks-argocd""#);
}

#[rstest]
#[case("INTENT", "../x", "INTENT must be")]
#[case("INTENT", "absent", "there is no config configs/h100-absent.yaml")]
#[case("DEPLOYER", "argocd; touch ran", "DEPLOYER must be")]
#[case("DEPLOYER", "argocd\n::error::x", "DEPLOYER must be")]
#[case("RESERVATION", "$(touch ran)", "RESERVATION must be")]
#[case("RESERVATION", "cr-0123456789abcdef0", "needs CLUSTER eks")]
#[case("LIFECYCLE", "up", "ends with its runner")]
#[case("CLUSTER", "eks", "AWS_ROLE_ARN must be")]
fn bad_uat_inputs_are_refused_before_anything_runs(#[case] name: &str, #[case] value: &str, #[case] message: &str) {
    let sandbox = with_config("");
    let mut command = script(&sandbox, "uat run", &[(name, value), ("SHAKEDOWN", &recorder(&sandbox))]);
    let outcome = Outcome::of(command.env_remove("AWS_ROLE_ARN")).exits(2).says(message);
    assert!(!outcome.stderr.contains("::") && !sandbox.path("calls").exists() && !sandbox.path("ran").exists());
}

#[rstest]
#[case("run", "up", "run configs/h100-tiny.yaml --cluster=eks --deployer=helmfile --run-id=77-1 --out=run --keep\n")]
#[case("run", "down", "cluster down --config=configs/h100-tiny.yaml --cluster=eks\n")]
#[case(
    "teardown",
    "run",
    "cluster list --output json --region=us-east-1\ncluster down sd-a-77-1-x --region=us-east-1\n"
)]
fn each_lifecycle_acts_on_its_own_cluster(#[case] action: &str, #[case] lifecycle: &str, #[case] calls: &str) {
    let sandbox = with_config("");
    let inputs =
        [("LIFECYCLE", lifecycle), ("RESERVATION", "cr-0123456789abcdef0"), ("SHAKEDOWN", &recorder(&sandbox))];
    Outcome::of(script(&sandbox, &format!("uat {action}"), &inputs).envs(EKS)).exits(0);
    assert_eq!(sandbox.read("calls").split("cr-0123456789abcdef0 ").skip(1).collect::<String>(), calls);
}

#[test]
fn a_config_whose_worst_case_outlasts_the_job_is_refused() {
    let sandbox = with_config("budget: {gate: 5h}");
    Outcome::of(&mut script(&sandbox, "uat check", &[])).exits(2).says("worst case");
    Outcome::of(&mut script(&sandbox, "uat check", &[("FITS", "6h")])).exits(0);
}

#[rstest]
#[case("uat.yaml", "run")]
#[case("nightly.yaml", "hosted")]
fn a_job_outlasts_its_steps_and_its_run_outlasts_what_check_allows(#[case] file: &str, #[case] job: &str) {
    let workflow = workflow(file);
    let job = &workflow["jobs"][job];
    let minutes = |of: &Value| of["timeout-minutes"].as_u64().unwrap();
    let steps = job["steps"].as_array().unwrap();
    assert!(steps.iter().map(minutes).sum::<u64>() < minutes(job) && minutes(job) <= 360);
    let fits = job["env"]["FITS"].as_str().or(workflow["env"]["FITS"].as_str()).unwrap();
    let run = steps.iter().find(|step| step["name"] == "Run").unwrap();
    assert!(fits.strip_suffix('m').unwrap().parse::<u64>().unwrap() < minutes(run));
}

#[test]
fn no_workflow_puts_an_expression_in_a_script_or_takes_an_action_by_tag() {
    for file in repository(".github/workflows").read_dir().unwrap() {
        let workflow = workflow(file.unwrap().file_name().to_str().unwrap());
        for step in workflow["jobs"].as_object().unwrap().values().filter_map(|job| job["steps"].as_array()).flatten() {
            assert!(step["run"].as_str().is_none_or(|run| !run.contains("${{")), "{step}");
            let version = step["uses"].as_str().and_then(|action| action.split_once('@'));
            assert!(version.is_none_or(|(_, commit)| commit.len() == 40), "{step}");
        }
    }
}

#[test]
fn every_job_that_has_aws_credentials_has_eksctl() {
    for (file, job) in [("uat.yaml", "run"), ("uat.yaml", "teardown"), ("sweep.yaml", "sweep")] {
        let steps = workflow(file)["jobs"][job]["steps"].take();
        assert!(steps.as_array().unwrap().iter().any(|step| step["run"] == "ci/install-eksctl"), "{file}: {job}");
    }
}

#[test]
fn eksctl_is_put_on_the_path_only_if_its_checksum_matches() {
    let sandbox = Sandbox::default();
    sandbox.write_script("releases/v0.230.0/eksctl", "#!/bin/sh\necho 0.230.0\n");
    let shell = |text: &str| Outcome::of(sandbox.program("sh").args(["-ec", text])).exits(0);
    let each_archive = |action: &str| shell(&format!("cd releases/*; for arch in amd64 arm64; do {action}; done"));
    each_archive("tar -czf eksctl_Linux_$arch.tar.gz eksctl; sha256sum *_$arch.tar.gz >>eksctl_checksums.txt");
    let install = |output: &str| {
        let mut command = script(&sandbox, "install-eksctl", &[]);
        command.env("EKSCTL_RELEASES", format!("file://{}", sandbox.path("releases").display()));
        Outcome::of(command.env("RUNNER_TEMP", sandbox.path("tmp")).env("GITHUB_PATH", sandbox.path(output)))
    };
    install("path").exits(0);
    shell(r#""$(cat path)/eksctl""#).says("0.230.0");

    each_archive("echo >>eksctl_Linux_$arch.tar.gz");
    install("other-path").exits(1).says("FAILED");
    assert!(!sandbox.path("other-path").exists());
}

#[test]
fn the_nightly_plans_runs_and_merges_its_cells() {
    let sandbox = with_config("deployers: [helmfile, flux]\nmatrix: {clusters: [eks], exclude: [{cluster: kind}]}");
    let output = |name: &str| {
        let outputs = sandbox.read("output");
        outputs.lines().rev().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned())).unwrap()
    };
    Outcome::of(&mut script(&sandbox, "nightly plan", &[("RESERVATION", "cr-0123456789abcdef0")])).exits(0);
    assert!(output("eks").contains("tiny-eks-flux") && !output("hosted").contains("eks"));
    Outcome::of(&mut script(&sandbox, "nightly plan", &[])).exits(0);
    assert_eq!((output("eks"), output("hosted")), (String::new(), output("cells")));

    let merge = || Outcome::of(&mut script(&sandbox, "nightly merge", &[("CELLS", &output("cells"))]));
    for cell in serde_json::from_str::<Value>(&output("hosted")).unwrap()["include"].as_array().unwrap() {
        let input = |key: &str| cell[key].as_str().unwrap();
        merge().exits(4).says(&format!("Cell/{}", input("id")));
        let folder = format!("runs/{}", input("deployer"));
        let inputs = [("CONFIG", input("config")), ("DEPLOYER", input("deployer")), ("RUN_FOLDER", &folder)];
        Outcome::of(&mut script(&sandbox, "uat run", &inputs)).exits(0);
    }
    merge().exits(0).says("tiny on local: flux and helmfile ended up the same");

    let inventory = "runs/flux/flux/inventory.json";
    sandbox.write(inventory, sandbox.read(inventory).replace("\"b\"", "\"drifted\""));
    merge().exits(1).says("ConfigMap/web").says(".data.a");
    std::fs::remove_file(sandbox.path(inventory)).unwrap();
    merge().exits(4).says("NoInventory");
    sandbox.assert_nothing_left();
}

#[test]
fn the_refresh_hook_keeps_both_tokens_off_command_lines() {
    let sandbox = Sandbox::default();
    let issuer = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/token?api-version=2", issuer.local_addr().unwrap());
    let request = std::thread::spawn(move || {
        let (mut stream, _) = issuer.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n{\"value\": \"oidc-token\"}").unwrap();
        head.join("\n")
    });
    sandbox.write_script("bin/aws", "#!/bin/sh\necho \"$*\" >arguments\ncat >token\necho '{\"Credentials\": {}}'\n");
    let path = format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap());
    let inputs = [("ACTIONS_ID_TOKEN_REQUEST_URL", url.as_str()), ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "runner-token")];
    let mut hook = script(&sandbox, "aws-credentials", &inputs);
    let keys = Outcome::of(hook.envs(EKS).env("PATH", path).env("no_proxy", "*")).exits(0).json();
    assert_eq!((keys, sandbox.read("token")), (json!({"Credentials": {}}), "oidc-token".into()));
    assert!(sandbox.read("arguments").contains("role/uat") && !sandbox.read("arguments").contains("oidc-token"));
    let request = request.join().unwrap();
    assert!(request.contains("&audience=sts.amazonaws.com") && request.contains("Bearer runner-token"), "{request}");
}

#[test]
fn a_release_is_packed_with_its_checksum_only_under_its_own_tag() {
    let sandbox = Sandbox::default();
    let small = sandbox.write_script("built/shakedown", "#!/bin/sh\necho shakedown 1.2.3\n").display().to_string();
    Outcome::of(&mut script(&sandbox, "package", &[("SHAKEDOWN", &small), ("TAG", "v1.2.4")])).exits(2).says("v1.2.3");
    Outcome::of(&mut script(&sandbox, "package", &[("SHAKEDOWN", &small), ("TAG", "v1.2.3")])).exits(0);
    let unpack = "cd dist && sha256sum --check *.sha256 && tar -xzf shakedown-1.2.3-linux-*.tar.gz && ./shakedown";
    Outcome::of(sandbox.program("sh").args(["-c", unpack])).exits(0).says("shakedown 1.2.3");
}
