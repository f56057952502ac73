//! The results, as Markdown tables.

use comfy_table::{Table, presets};

use crate::measure::Cost;

pub enum Row {
    Versus { work: String, peer: String, ours: Cost, theirs: Cost, target: &'static str },
    Growth { command: String, small: Cost, large: Cost },
    Note(String),
}

impl Row {
    pub fn versus(work: &str, ours: Cost, peer: &str, theirs: Cost, target: &'static str) -> Self {
        Self::Versus { work: work.into(), peer: peer.into(), ours, theirs, target }
    }
}

pub fn render(rows: &[Row]) -> String {
    let table = |header: &[&str]| {
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN).set_header(header);
        table
    };
    let mut versus = table(&["Work", "Peer", "Ours", "Peer's", "Ratio", "Target", "CPU, ours / peer's", "Peak MiB"]);
    let mut growth = table(&["Command", "Small", "10 x larger", "Growth", "CPU", "Peak MiB"]);
    let mut notes = Vec::new();
    let figures = |a: &Cost, b: &Cost| [time(a.seconds), time(b.seconds), format!("{:.1}x", b.seconds / a.seconds)];
    let resources = |a: &Cost, b: &Cost| {
        let both = [
            format!("{} / {}", time(a.cpu_seconds), time(b.cpu_seconds)),
            format!("{:.0} / {:.0}", a.peak_mib, b.peak_mib),
        ];
        if a.peak_mib > 0.0 { both } else { Default::default() }
    };
    for row in rows {
        match row {
            Row::Versus { work, peer, ours, theirs, target } => {
                versus.add_row(
                    [
                        &[work.clone(), peer.clone()][..],
                        &figures(ours, theirs),
                        &[target.to_string()],
                        &resources(ours, theirs),
                    ]
                    .concat(),
                );
            }
            Row::Growth { command, small, large } => {
                growth.add_row(
                    [std::slice::from_ref(command), &figures(small, large), &resources(small, large)].concat(),
                );
            }
            Row::Note(note) => notes.push(format!("- {note}\n")),
        }
    }
    let tables = [versus, growth].into_iter().filter(|table| !table.is_empty());
    tables.map(|table| format!("{table}\n\n")).chain(notes).collect()
}

pub fn time(seconds: f64) -> String {
    match seconds {
        ..0.01 => format!("{:.1} ms", seconds * 1e3),
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        _ => format!("{seconds:.1} s"),
    }
}
