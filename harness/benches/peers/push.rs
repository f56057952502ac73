//! `push` of a folder of YAML to a registry on loopback.

use std::fmt::Write;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use itertools::Itertools;
use serde_json::Value;

use crate::measure::{self, Server};
use crate::scripted_lane::until_listening;
use crate::table::Row;
use crate::{Bench, Result, write};

const WORDS: &str = "the of a to is in for that be this if will pod node container volume secret name value list selector label \
                     namespace policy resource default optional required specified empty must field object reference path port \
                     service account cluster driver image version status condition time number maximum minimum mount storage";

pub fn compare(bench: &Bench, bytes: usize) -> Result<Vec<Row>> {
    let bytes = bench.size(bytes);
    generate(&bench.path("bundle"), bytes)?;
    let host = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let _registry = Server::start(&mut bench.peer(&format!("crane registry serve --address={host}"))?)?;
    until_listening(&host)?;

    let ours = bench.ours(&format!("push bundle oci://{host}/ours:v1 --plain-http"));
    let oras = bench.peer(&format!("oras push --plain-http {host}/oras:v1 bundle"))?;
    let flux =
        bench.peer(&format!("flux push artifact oci://{host}/flux:v1 --path=bundle --source=bench --revision=1"))?;
    let fresh = |command: &Command| {
        // Otherwise the registry would have the blob already.
        write(&bench.path("bundle/stamp.yaml"), format!("stamp: {}\n", fastrand::u64(..)))?;
        measure::cost(bench, command)
    };
    let rounds = bench.options.rounds.saturating_mul(if bytes < 100_000_000 { 5 } else { 1 });
    let [ours, oras, flux] = measure::in_turn(rounds, [&|| fresh(&ours), &|| fresh(&oras), &|| fresh(&flux)])?;

    let size = |name: &str| -> Result<f64> {
        let manifest: Value =
            serde_json::from_str(&measure::output(&mut bench.peer(&format!("crane manifest {host}/{name}:v1"))?)?)?;
        Ok(manifest["layers"][0]["size"].as_f64().ok_or("the artifact has no layer")?)
    };
    let work = format!("push, {} MB", bytes as f64 / 1e6);
    let (peer, theirs) = if oras.seconds < flux.seconds { ("oras push", oras) } else { ("flux push artifact", flux) };
    let (our_size, their_size) = (size("ours")?, size("oras")?.min(size("flux")?));
    let excess = 100.0 * (our_size / their_size - 1.0);
    Ok(vec![
        Row::versus(
            &work,
            ours,
            &format!("{peer}, the faster of two"),
            theirs,
            if bytes < 20_000_000 { "1x" } else { "2x" },
        ),
        Row::Note(format!(
            "{work}: our archive has {our_size} bytes, {excess:+.1}% on the smaller peer's (target: +15%)."
        )),
    ])
}

/// Schemas with descriptions, as in CRDs, in files of 2 kB to 100 kB. Their many long repeats favour the peers' deeper search.
fn generate(dir: &Path, bytes: usize) -> Result {
    let (mut random, words) = (fastrand::Rng::with_seed(1), WORDS.split_whitespace().collect_vec());
    let mut sentence = || (0..random.usize(6..30)).map(|_| words[random.usize(..words.len())]).join(" ");
    let sentences: Vec<_> = std::iter::repeat_with(&mut sentence).take(150).collect();
    let mut written = 0;
    while written < bytes {
        let (mut text, size) = (String::from("properties:\n"), random.usize(2_000..100_000).min(bytes - written));
        while text.len() < size {
            let indent = "  ".repeat(random.usize(1..8));
            let (name, description) = (words[random.usize(..words.len())], &sentences[random.usize(..sentences.len())]);
            writeln!(text, "{indent}{name}:\n{indent}  description: {description}\n{indent}  type: string")?;
        }
        write(&dir.join(format!("chart-{}/{written}.yaml", written / 1_000_000)), &text)?;
        written += text.len();
    }
    Ok(())
}
