//! From events to a [`Report`].

use super::{Component, Lane, PhaseTime, Pushed, Report, Setback, Track};
use crate::model::{
    Event, FORMAT_VERSION, Finding, Happened, Judgement, LaneInfo, Parity, Phase, RunInfo, State, Verdict,
};

/// A lane whose events are still being read.
struct OpenLane {
    info: LaneInfo,
    /// The times of its first and last events.
    span: Option<(f64, f64)>,
    verdict: Option<Verdict>,
    waiting_on: Option<String>,
    track: Track,
}

/// How the log ends so far.
#[derive(Clone, Copy, Default)]
struct Ending {
    paused: Option<Phase>,
    finished: Option<(Verdict, u8)>,
}

impl Report {
    /// The report of a log, whole or cut short. Only a log that has its last event can pass.
    pub fn of(events: &[Event]) -> Self {
        let (mut run, mut parity, mut shared) = (RunInfo::default(), Parity::default(), Track::default());
        let (mut lanes, mut ending) = (Vec::<OpenLane>::new(), Ending::default());
        for event in events {
            match &event.what {
                Happened::RunStarted(info) => {
                    // A second start is a second attempt, which keeps only the lanes that passed.
                    let mut passed: Vec<_> = lanes.drain(..).filter(|it| it.verdict == Some(Verdict::Pass)).collect();
                    let mut keep = |info: &LaneInfo| passed.extract_if(.., |lane| lane.info == *info).next();
                    lanes = info.lanes.iter().map(|info| keep(info).unwrap_or_else(|| OpenLane::new(info))).collect();
                    (run, shared, ending) = (info.clone(), Track::default(), Ending::default());
                }
                Happened::RunPaused { after } => ending = Ending { paused: Some(*after), finished: None },
                Happened::RunFinished { verdict, exit_code } => ending.finished = Some((*verdict, *exit_code)),
                Happened::ParityChecked(checked) => parity = checked.clone(),
                what => {
                    if matches!(what, Happened::PhaseStarted { .. } | Happened::LaneFinished { .. }) {
                        ending = Ending::default();
                    }
                    match lanes.iter_mut().find(|lane| event.lane.as_ref() == Some(&lane.info.name)) {
                        Some(lane) => lane.add(event),
                        None => shared.add(event),
                    }
                }
            }
        }

        let seconds = events.last().map_or(0.0, |event| event.seconds);
        shared.close(seconds);
        let lanes: Vec<_> = lanes.into_iter().map(|lane| lane.close(&shared, ending, seconds)).collect();
        let stated = match ending {
            Ending { finished: Some((verdict, _)), .. } => verdict,
            Ending { paused: Some(_), .. } => Verdict::Pending,
            _ => Verdict::Error,
        };
        let verdict = (lanes.iter().filter(|lane| !lane.untouched).map(|lane| lane.verdict))
            .chain(ending.paused.map(|_| Verdict::Pending))
            .chain((!parity.differences.is_empty()).then_some(Verdict::Fail))
            .fold(stated, Verdict::max);
        Self {
            format_version: FORMAT_VERSION,
            verdict,
            exit_code: ending.finished.filter(|_| stated == verdict).map_or(verdict.exit_code(), |(_, code)| code),
            finished: ending.finished.is_some(),
            paused: ending.paused,
            name: run.name,
            id: run.id,
            command: run.command,
            version: run.version,
            environment: run.environment,
            unordered: run.unordered,
            started: events.first().map(|event| event.time).unwrap_or_default(),
            seconds,
            worst_case_seconds: run.worst_case_seconds,
            lanes,
            parity,
            shared,
            matrix: None,
        }
    }
}

impl OpenLane {
    fn new(info: &LaneInfo) -> Self {
        Self { info: info.clone(), span: None, verdict: None, waiting_on: None, track: Track::default() }
    }

    fn add(&mut self, event: &Event) {
        let begins = matches!(event.what, Happened::LaneStarted | Happened::LaneFinished { .. });
        if begins || self.span.is_some() {
            self.span = Some((self.span.map_or(event.seconds, |(first, _)| first), event.seconds));
        }
        match &event.what {
            Happened::LaneStarted => self.verdict = None,
            Happened::LaneFinished { judgement } => self.verdict = Some(judgement.verdict),
            Happened::PhaseStarted { .. } => self.waiting_on = None,
            Happened::Progress { message } => self.waiting_on = Some(message.clone()),
            _ => {}
        }
        self.track.add(event);
    }

    fn close(self, shared: &Track, ending: Ending, end: f64) -> Lane {
        let Self { info, span, verdict, waiting_on, mut track } = self;
        let Some((first, last)) = span else {
            return Lane { info, verdict: Verdict::Pending, untouched: true, start: 0.0, seconds: 0.0, track };
        };
        track.close(end);
        track.phases.splice(..0, shared.phases.iter().cloned());
        add_new(&mut track.simulated, &shared.simulated);
        add_new(&mut track.changed_settings, &shared.changed_settings);
        let verdict = verdict.unwrap_or_else(|| {
            let floor = match ending {
                Ending { paused: Some(_), .. } => Verdict::Pending,
                Ending { finished: Some((Verdict::Interrupted, _)), .. } => Verdict::Interrupted,
                // It was paused when another lane decided the run.
                Ending { finished: Some(_), .. } => Verdict::Pending,
                _ => {
                    track.findings.push(cut_short(&track, waiting_on));
                    Verdict::Error
                }
            };
            track.phases.iter().filter_map(|phase| phase.verdict).fold(floor, Verdict::max)
        });
        Lane { info, verdict, untouched: false, start: first, seconds: between(first, last), track }
    }
}

fn cut_short(track: &Track, waiting_on: Option<String>) -> Finding {
    let subject = track.phases.last().map_or("Run/log".into(), |phase| format!("Phase/{}", phase.name));
    let message = "the log ends before this lane has a verdict: the run was killed, or is still going";
    let evidence = waiting_on.map(|message| format!("last progress: {message}")).into_iter().collect();
    Finding { evidence, ..Finding::about(subject, State::Error, "Unfinished", message).blame_environment() }
}

impl Track {
    fn add(&mut self, event: &Event) {
        let at = event.seconds;
        match &event.what {
            Happened::PhaseStarted { phase } => {
                if *phase == Phase::Teardown {
                    self.leftovers.clear();
                }
                self.phases.push(PhaseTime { name: *phase, seconds: 0.0, start: at, verdict: None });
            }
            Happened::PhaseFinished { phase, verdict } => {
                if let Some(open) = self.phases.iter_mut().rfind(|open| open.name == *phase) {
                    (open.seconds, open.verdict) = (between(open.start, at), Some(*verdict));
                }
            }
            Happened::Note { message } => add_new(&mut self.notes, [message]),
            Happened::Simulated { message } => add_new(&mut self.simulated, [message]),
            Happened::SettingChanged { message } => add_new(&mut self.changed_settings, [message]),
            Happened::Pushed { reference, digest } => {
                self.bundle = Some(Pushed { reference: reference.clone(), digest: digest.clone() });
            }
            Happened::ComponentPlanned(info) => self.component(&info.component).needs = info.needs.clone(),
            Happened::ComponentApplied { component } => _ = self.component(component).applied.get_or_insert(at),
            Happened::ComponentReady { component } => _ = self.component(component).ready.get_or_insert(at),
            Happened::ComponentRetried { component, reason } => {
                self.component(component).retries.push(Setback { at, cause: reason.clone() });
            }
            Happened::HoldRestarted { cause } => self.restarts.push(Setback { at, cause: cause.clone() }),
            Happened::Judged { judgement, .. } | Happened::LaneFinished { judgement } => self.judge(judgement, at),
            Happened::OrderChecked(order) => self.order = Some(order.clone()),
            Happened::StepFinished { step } => {
                let not_proven = step.not_proven.as_ref().map(|what| format!("{}: {what}", step.name));
                add_new(&mut self.simulated, &not_proven);
                self.steps.push(step.clone());
            }
            Happened::AvailabilityMeasured(availability) => self.availability.push(availability.clone()),
            Happened::LeftBehind(leftover) => add_new(&mut self.leftovers, [leftover]),
            _ => {}
        }
    }

    fn judge(&mut self, judgement: &Judgement, at: f64) {
        self.findings = judgement.findings.clone();
        self.judged = self.judged.max(judgement.judged);
        add_new(&mut self.lenient, &judgement.lenient);
        add_new(&mut self.not_judged, &judgement.not_judged);
        if self.restarts.is_empty() {
            self.restarts.extend(judgement.restarts.iter().map(|cause| Setback { at, cause: cause.clone() }));
        }
    }

    fn component(&mut self, name: &str) -> &mut Component {
        let index = self.components.iter().position(|component| component.name == name).unwrap_or_else(|| {
            self.components.push(Component { name: name.into(), ..Default::default() });
            self.components.len() - 1
        });
        &mut self.components[index]
    }

    fn close(&mut self, end: f64) {
        for phase in self.phases.iter_mut().filter(|phase| phase.verdict.is_none()) {
            phase.seconds = between(phase.start, end);
        }
    }
}

/// The time between two events, free of the noise of binary fractions.
fn between(start: f64, end: f64) -> f64 {
    ((end - start).max(0.0) * 1e3).round() / 1e3
}

fn add_new<'a, T: PartialEq + Clone + 'a>(list: &mut Vec<T>, items: impl IntoIterator<Item = &'a T>) {
    for item in items {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}
