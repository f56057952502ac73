//! The commands that need no cluster.

use std::path::Path;

use serde_json::json;

use crate::table::Row;
use crate::{Bench, Result, measure, stack, waits, write};

const COMPONENTS: usize = 10;
/// How many clusters the loop of `helm template` gets through before its time is extrapolated.
const HELM_SAMPLE: usize = 10;
const HELM_LOOP: &str = r#"for cluster; do for chart in charts/*; do
    "$0" template "${chart##*/}" "$chart" --values "overrides/$cluster/${chart##*/}/values.yaml" || exit; done; done"#;

/// Each cluster has values of its own for each chart, so no rendering can stand for another. Returns their names.
fn generate_fleet(dir: &Path, size: usize) -> Result<Vec<String>> {
    let clusters: Vec<_> = (0..size).map(|index| format!("cluster-{index}")).collect();
    let mut config = stack::generate(dir, COMPONENTS, 1)?;
    let members: Vec<_> = clusters.iter().map(|name| json!({"name": name, "env": "prd"})).collect();
    config["environments"] = json!({"prd": {}});
    config["fleet"] = json!({"overrides": "overrides/${CLUSTER}/${COMPONENT}/values.yaml", "clusters": members});
    write(&dir.join("shakedown.yaml"), config.to_string())?;
    for (cluster, index) in itertools::iproduct!(&clusters, 0..COMPONENTS) {
        let file = format!("overrides/{cluster}/{}/values.yaml", stack::component(index));
        write(&dir.join(file), format!("tag: {cluster}-{index}\n"))?;
    }
    Ok(clusters)
}

pub fn fleet_check(bench: &Bench, has_schemas: bool) -> Result<Vec<Row>> {
    let clusters = generate_fleet(bench.dir.path(), bench.size(if has_schemas { 40 } else { 200 }))?;
    for index in (0..COMPONENTS).filter(|_| has_schemas) {
        let schema = json!({"type": "object", "required": ["tag"], "properties": {"tag": {"type": "string"}}});
        write(&bench.path(&format!("charts/{}/values.schema.json", stack::component(index))), schema.to_string())?;
    }
    let sample = if bench.options.full { clusters.len() } else { bench.size(HELM_SAMPLE) };
    let mut helm = bench.command("sh", "-c");
    helm.arg(HELM_LOOP).arg(shakedown::testing::program_blocking("helm")?).args(&clusters[..sample]);
    let theirs = || Ok(measure::cost(bench, &helm)?.times(clusters.len() as f64 / sample as f64));
    let [ours, theirs] =
        measure::in_turn(bench.options.rounds, [&|| measure::cost(bench, &bench.ours("fleet check")), &theirs])?;
    let extrapolated =
        if sample < clusters.len() { format!(", extrapolated from {sample} clusters") } else { String::new() };
    let schemas = if has_schemas { " with schemas" } else { "" };
    let work = format!("fleet check, {} clusters of {COMPONENTS} charts{schemas}", clusters.len());
    Ok(vec![Row::versus(&work, ours, &format!("a loop of helm template{extrapolated}"), theirs, "2x")])
}

/// Each command on a small input and on one ten times larger.
pub fn growth(bench: &Bench) -> Result<Vec<Row>> {
    let (charts, config_maps, applications) = (bench.size(4), bench.size(100), bench.size(1000));
    let clusters = bench.size(100);
    for (name, scale) in [("small", 1), ("large", 10)] {
        let dir = bench.path(name);
        generate_fleet(&dir.join("fleet"), clusters * scale)?;
        write(&dir.join("shakedown.yaml"), stack::generate(&dir, charts * scale, config_maps)?.to_string())?;
        let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter((0..applications * scale).map(waits::application))});
        write(&dir.join("saved.json"), serde_json::to_string_pretty(&list)?)?;
        write(&dir.join("saved.yaml"), serde_saphyr::to_string(&list)?)?;
        measure::output(bench.ours("run --deployer helmfile --out run").current_dir(&dir))?;
    }
    let (stack, saved) =
        (format!("{charts} charts of {} objects", config_maps + 2), format!("{applications} Applications"));
    let fleet = format!("{clusters} clusters of {COMPONENTS} charts");
    let commands = [
        ("check", stack.as_str()),
        ("bundle --deployer argocd --to out", &stack),
        ("judge saved.json", &saved),
        ("judge saved.yaml", &saved),
        ("diff run run", &stack),
        ("report run", &stack),
        ("fleet check fleet/shakedown.yaml", &fleet),
        ("--help", "no input"),
    ];
    let time = |(args, input): (&str, &str)| {
        let on = |name: &str| {
            let _ = std::fs::remove_dir_all(bench.path(name).join("out"));
            measure::cost(bench, bench.ours(args).current_dir(bench.path(name)))
        };
        let [small, large] = measure::in_turn(bench.options.rounds, [&|| on("small"), &|| on("large")])?;
        Ok(Row::Growth { command: format!("{args} ({input})"), small, large })
    };
    commands.into_iter().map(time).collect()
}
