//! Progress on standard error: live on a terminal, and sparse plain lines elsewhere.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::log::Listener;
use crate::model::{Event, Happened, Phase, Verdict};
use crate::report::{duration, inert, paint};

/// In a plain log, the least time between a lane's last line and its next message of progress.
const QUIET: Duration = Duration::from_secs(5);
/// In a plain log, how often a message that has not changed is said again.
const HEARTBEAT: Duration = Duration::from_secs(60);

/// A process has one standard error, however many logs it keeps.
static SCREEN: LazyLock<Mutex<Screen>> = LazyLock::new(|| {
    let bars = Some(MultiProgress::new()).filter(|bars| !bars.is_hidden());
    if bars.is_none() {
        // A wait that is stuck sends no events, and is when a line is wanted most.
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(Duration::from_secs(1));
                screen().catch_up();
            }
        });
    }
    Mutex::new(Screen { bars, rows: BTreeMap::new(), width: 0 })
});

/// Follows a log on standard error.
pub fn progress() -> Listener {
    Box::new(|event| screen().show(event))
}

/// Takes the live lines off the terminal, before a result or a question is printed.
pub fn clear() {
    screen().rows.clear();
}

fn screen() -> MutexGuard<'static, Screen> {
    SCREEN.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Screen {
    /// None when standard error is no terminal.
    bars: Option<MultiProgress>,
    /// By lane; the run as a whole has the empty name.
    rows: BTreeMap<String, Row>,
    /// The length of the longest lane's name.
    width: usize,
}

/// What one lane is doing now.
struct Row {
    bar: Option<ProgressBar>,
    /// The phases under way, each with its start.
    phases: Vec<(Phase, f64)>,
    message: String,
    is_said: bool,
    last_line: Instant,
}

impl Row {
    fn status(&self) -> String {
        match self.phases.last() {
            Some((phase, _)) => format!("{phase:<8}  {}", self.message).trim_end().into(),
            None => self.message.clone(),
        }
    }
}

impl Drop for Row {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

impl Screen {
    fn show(&mut self, event: &Event) {
        let lane = &event.lane.as_deref().map(inert).unwrap_or_default();
        match &event.what {
            Happened::RunStarted(run) => self.width = run.lanes.iter().map(|lane| lane.name.len()).max().unwrap_or(0),
            Happened::PhaseStarted { phase } => self.update(lane, "", |row| row.phases.push((*phase, event.seconds))),
            Happened::PhaseFinished { phase, verdict } => self.finish_phase(lane, *phase, *verdict, event.seconds),
            Happened::Progress { message } => self.update(lane, message, |_| {}),
            Happened::HoldStarted { hold_seconds } => {
                self.update(lane, &format!("ready; holding for {}", duration(*hold_seconds)), |_| {});
            }
            Happened::Note { message } => self.say(lane, &inert(message)),
            Happened::HoldRestarted { cause } => self.say(lane, &inert(&format!("the hold restarts: {cause}"))),
            Happened::ComponentRetried { component, reason } => {
                self.say(lane, &inert(&format!("{component} is tried again: {reason}")));
            }
            Happened::StepFinished { step } => {
                let verdict = paint(step.verdict, step.verdict).for_stderr();
                self.say(lane, &format!("{}  {verdict} in {}", inert(&step.name), duration(step.seconds)));
            }
            Happened::LeftBehind(left) => self.say(lane, &inert(&format!("left behind: {}", left.what))),
            Happened::Judged { judgement, .. } if !lane.is_empty() => {
                // Diagnostics and teardown can take minutes, and the cause should not wait for them.
                if let Some(cause) = judgement.findings.first().filter(|_| !judgement.passed()) {
                    self.say(lane, &inert(&format!("{}: {}", cause.object, cause.message)));
                }
            }
            Happened::Judged { .. } => _ = self.rows.remove(lane),
            Happened::LaneFinished { judgement } => {
                self.say(lane, &paint(judgement.verdict, judgement.verdict).bold().for_stderr().to_string());
                self.rows.remove(lane);
            }
            Happened::RunPaused { .. } | Happened::RunFinished { .. } => self.rows.clear(),
            _ => {}
        }
    }

    fn finish_phase(&mut self, lane: &str, phase: Phase, verdict: Verdict, now: f64) {
        let mut start = now;
        self.update(lane, "", |row| {
            start = row.phases.extract_if(.., |(open, _)| *open == phase).last().map_or(now, |(_, start)| start);
        });
        let is_worth_a_line = self.bars.is_none() && now - start >= 1.0;
        if is_worth_a_line || verdict != Verdict::Pass {
            let verdict = paint(verdict, verdict).for_stderr();
            self.say(lane, &format!("{phase:<8}  {verdict} in {}", duration(now - start)));
        }
        if lane.is_empty() {
            self.rows.remove(lane);
        }
    }

    fn update(&mut self, lane: &str, message: &str, change: impl FnOnce(&mut Row)) {
        let label = self.label(lane);
        let row = self.rows.entry(lane.into()).or_insert_with(|| Row {
            bar: self.bars.as_ref().map(|bars| spinner(bars, label)),
            phases: Vec::new(),
            message: String::new(),
            is_said: false,
            last_line: Instant::now(),
        });
        let message = inert(message.lines().next().unwrap_or_default());
        row.is_said &= row.message == message;
        row.message = message;
        change(row);
        row.bar.iter().for_each(|bar| bar.set_message(row.status()));
    }

    /// Prints the progress that a plain log is owed.
    fn catch_up(&mut self) {
        let is_due = |row: &Row| row.last_line.elapsed() >= if row.is_said { HEARTBEAT } else { QUIET };
        let due = self.rows.iter_mut().filter(|(_, row)| is_due(row) && !row.status().is_empty());
        let lines: Vec<_> = due
            .map(|(lane, row)| {
                row.is_said = true;
                (lane.clone(), row.status())
            })
            .collect();
        lines.iter().for_each(|(lane, status)| self.say(lane, status));
    }

    /// Prints a line that stays. The text is already inert.
    fn say(&mut self, lane: &str, text: &str) {
        let line = format!("{}{text}", style(self.label(lane)).bold().for_stderr());
        let _ = match &self.bars {
            Some(bars) => bars.suspend(|| writeln!(std::io::stderr(), "{line}")),
            None => writeln!(std::io::stderr(), "{line}"),
        };
        if let Some(row) = self.rows.get_mut(lane) {
            row.last_line = Instant::now();
        }
    }

    fn label(&self, lane: &str) -> String {
        if lane.is_empty() { String::new() } else { format!("{lane:<0$}  ", self.width) }
    }
}

fn spinner(bars: &MultiProgress, label: String) -> ProgressBar {
    let look = ProgressStyle::with_template("{prefix:.bold}{spinner:.cyan} {elapsed:>3.dim}  {wide_msg}");
    let bar = bars.add(ProgressBar::new_spinner().with_style(look.expect("the template is valid")).with_prefix(label));
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
