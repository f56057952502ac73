//! Bundles from `components`, wherever their charts come from.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use rstest::rstest;
use shakedown::testing::LocalCluster;
use shakedown_suites::{Outcome, Sandbox, kubectl, program};

use crate::{configure, deployment};

fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = walkdir::WalkDir::new(dir).into_iter().map(Result::unwrap).filter(|entry| entry.file_type().is_file());
    files.map(|file| (file.path().strip_prefix(dir).unwrap().into(), std::fs::read(file.path()).unwrap())).collect()
}

#[rstest]
fn a_bundle_is_the_same_each_time(#[values("helmfile", "argocd", "argocd-helm", "flux")] deployer: &str) {
    let sandbox = Sandbox::default();
    sandbox.run("init").exits(0);
    for to in ["one", "two"] {
        sandbox
            .run(&format!("bundle --deployer {deployer} --to {to} --run-id 7 --registry oci://registry.example.com/p"))
            .exits(0)
            .says("run-7");
    }
    assert_eq!(contents(&sandbox.path("one")), contents(&sandbox.path("two")));
    sandbox.run(&format!("bundle --deployer {deployer} --to sample")).exits(2).says("new or empty folder");
}

/// Serves the files of a folder, until `requests` have been answered.
fn serve(listener: TcpListener, dir: PathBuf, requests: usize) -> std::thread::JoinHandle<()> {
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap).take(requests) {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let body = std::fs::read(dir.join(&head[0].split(' ').nth(1).unwrap()[1..])).unwrap();
            write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
            stream.write_all(&body).unwrap();
        }
    })
}

#[test]
fn remote_charts_are_pulled_once_and_put_in_the_bundle() {
    let sandbox = Sandbox::default();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let cluster = runtime.block_on(LocalCluster::builder().registry().start()).unwrap();
    let registry = cluster.registry().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let repo = format!("http://{}", listener.local_addr().unwrap());
    let helm = |args: &str| {
        Outcome::of(sandbox.program(program("helm")).env("HOME", sandbox.path("home")).args(args.split(' '))).exits(0)
    };
    for name in ["served", "pushed", "packed", "inner", "outer"] {
        sandbox.write_chart(name, &deployment(name));
    }
    helm("package charts/served charts/pushed charts/packed --destination repo");
    helm(&format!("repo index repo --url {repo}"));
    helm(&format!("push repo/pushed-1.0.0.tgz oci://{registry}/charts --plain-http"));
    let dependency = "dependencies: [{name: inner, version: 1.0.0, repository: 'file://../inner'}]";
    sandbox.write("charts/outer/Chart.yaml", format!("apiVersion: v2\nname: outer\nversion: 1.0.0\n{dependency}\n"));
    sandbox.write("charts/outer/.helmignore", "notes/\n");
    sandbox.write("charts/outer/notes/draft.txt", "not for the registry");
    let components = [
        format!("{{name: served, chart: served, repo: '{repo}', version: 1.0.0}}"),
        format!("{{name: pushed, chart: 'oci://{registry}/charts/pushed', version: 1.0.0}}"),
        "{name: packed, chart: repo/packed-1.0.0.tgz}".into(),
        "{name: outer, chart: charts/outer}".into(),
    ];
    configure(&sandbox, &format!("components: [{}]", components.join(", ")));
    let tools = program("helm").ancestors().nth(2).unwrap().to_owned();
    let run = |args: &str| {
        Outcome::of(sandbox.command(args).env("SHAKEDOWN_CACHE", sandbox.path("cache")).env("SHAKEDOWN_TOOLS", &tools))
    };
    let server = serve(listener, sandbox.path("repo"), 2);
    run("bundle --deployer helmfile --to first").exits(0);
    let good = sandbox.read("shakedown.yaml");
    sandbox.write("other.yaml", good.replace("pushed', version: 1.0.0", "pushed', version: 9.0.0"));
    run("check other.yaml").exits(2).says("other.yaml:3: cannot pull chart");

    server.join().unwrap();
    drop(cluster);
    run("bundle --deployer helmfile --to second").exits(0);
    let bundle = contents(&sandbox.path("second"));
    assert_eq!(bundle, contents(&sandbox.path("first")));
    for chart in ["served", "pushed", "packed", "outer/charts/inner"] {
        assert!(bundle.contains_key(Path::new(&format!("charts/{chart}/templates/all.yaml"))), "{chart}");
    }
    assert!(!sandbox.path("second/charts/outer/notes").exists() && !sandbox.path("charts/outer/charts").exists());
}

#[test]
fn flux_s_real_crds_accept_the_generated_objects_strictly() {
    let sandbox = Sandbox::default();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let cluster = runtime.block_on(LocalCluster::builder().flux().start()).unwrap();
    sandbox.run("init").exits(0);
    sandbox.run("bundle --deployer flux --to out").exits(0);
    let files = ["entry.yaml", "stack/objects.yaml", "components/sample-trainer/objects.yaml"]
        .map(|file| format!("-f {}", sandbox.path("out").join(file).display()));
    let apply = format!("apply --server-side --dry-run=server --validate=strict {}", files.join(" "));
    kubectl(cluster.kubeconfig(), &apply)
        .exits(0)
        .says("helmrelease.helm.toolkit.fluxcd.io/sample-trainer")
        .says("ocirepository");
}
