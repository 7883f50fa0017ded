//! One lesson, played on one strategy.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::captions::derive_captions;
use super::commands::Transcript;
use super::error::{InputError, SchedulerError};
use super::explain::explain_cause;
use super::lesson::{Lesson, ScriptedMove};
use super::recording::Recording;
use super::scheduler::{BuyerSetup, InstanceSetup, Scheduler, Setup, Subject};
use crate::harness::deployment::ServerPool;
use crate::history::TimelineEvent;
use crate::history::checkers::{Finding, Label, Verdict};

/// On a loaded machine a lease can expire before the script intends it to. The lesson is then
/// restarted.
const MAX_ATTEMPTS: usize = 5;

/// What happened, and what it means.
#[derive(Debug, Clone, Serialize)]
pub struct Play {
    pub lesson: String,
    pub title: String,
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub finding: Finding,
    pub label: Label,
    pub stocked: u64,
    pub sold: u64,
    pub remaining: u64,
    /// What happened and what fixes it, in a few sentences.
    pub explanation: String,
    pub instances: Vec<InstanceSetup>,
    pub buyers: Vec<BuyerSetup>,
    pub events: Vec<TimelineEvent>,
    /// The Lua source of each script that the commands name, by its hash.
    pub scripts: BTreeMap<String, String>,
}

impl Play {
    /// The Lua source of the script that `command` runs.
    pub fn find_script(&self, command: &str) -> Option<&str> {
        let hash = command.split(' ').nth(1)?;
        self.scripts.get(hash).map(String::as_str)
    }
}

impl Lesson {
    /// Plays the lesson on new instances of `subject`, and judges what happened.
    pub async fn play(
        &self,
        pool: &Arc<ServerPool>,
        subject: Subject,
    ) -> Result<Play, SchedulerError> {
        self.play_with_retries(pool, subject, true).await
    }

    /// A play that records no Redis commands is faster.
    pub async fn play_with_retries(
        &self,
        pool: &Arc<ServerPool>,
        subject: Subject,
        records_commands: bool,
    ) -> Result<Play, SchedulerError> {
        let mut play = Play {
            lesson: self.name.clone(),
            title: self.title.clone(),
            subject,
            finding: Verdict::NotApplicable.into(),
            label: Verdict::NotApplicable.to_lesson_label(),
            stocked: 0,
            sold: 0,
            remaining: 0,
            explanation: format!("This lesson does not apply to {subject}, so it was not played."),
            instances: self.setup.instances.clone(),
            buyers: self.setup.buyers.clone(),
            events: Vec::new(),
            scripts: BTreeMap::new(),
        };
        if !self.applies_to(subject.row) {
            return Ok(play);
        }
        let setup = Setup {
            records_commands,
            ..self.setup.clone()
        };
        let mut attempts = 1;
        let scheduler = loop {
            let mut scheduler = Scheduler::start(pool, subject, setup.clone()).await?;
            match self.run_script(&mut scheduler, subject).await {
                Err(SchedulerError::LeaseEndedEarly(_)) if attempts < MAX_ATTEMPTS => attempts += 1,
                result => break result.map(|()| scheduler)?,
            }
        };
        let Transcript {
            mut events,
            scripts,
        } = scheduler.build_transcript();
        derive_captions(&mut events, subject.row);
        let recording = Recording {
            events: &events,
            ..scheduler.as_recording()
        };
        play.finding = recording.judge(Some(self.judges));
        play.label = play.finding.verdict.to_lesson_label();
        if play.finding.violations.is_empty() {
            self.ensure_finished(recording)?;
        }
        let moral = self.select_moral(subject, &play.finding, recording.events);
        let explanation = format!("{} {moral}", recording.explain(&play.finding));
        play.explanation = explanation.trim_end().to_owned();
        let counts = recording.get_counts();
        play.stocked = counts.stocked;
        play.sold = counts.sold;
        play.remaining = counts.remaining;
        play.events = events;
        play.scripts = scripts;
        Ok(play)
    }

    async fn run_script(
        &self,
        scheduler: &mut Scheduler,
        subject: Subject,
    ) -> Result<(), SchedulerError> {
        let applies_to_subject =
            |it: &&ScriptedMove| it.only_under.is_none_or(|name| name == subject.row.name);
        let mut applied_moves = Vec::new();
        for next in self.moves.iter().filter(applies_to_subject) {
            match scheduler.play(next.action).await {
                Ok(true) => applied_moves.push(next),
                Ok(false) => {
                    scheduler
                        .record_skipped_move(next.line, &next.source_text)
                        .await?
                }
                Err(SchedulerError::Invalid(error)) => {
                    return Err(error.with_line(next.line).into());
                }
                Err(other) => return Err(other),
            }
        }
        // Of two equal moves, only the later one can still be waiting for its request.
        for (index, earlier) in applied_moves.iter().enumerate() {
            let is_last = applied_moves[index + 1..]
                .iter()
                .all(|it| it.action != earlier.action);
            if is_last && scheduler.is_pending(earlier.action) {
                scheduler
                    .record_skipped_move(earlier.line, &earlier.source_text)
                    .await?;
            }
        }
        Ok(())
    }

    /// The closing explanation. The file's moral applies only to its own strategies and property.
    fn select_moral(
        &self,
        subject: Subject,
        finding: &Finding,
        events: &[TimelineEvent],
    ) -> String {
        match finding.violations.first() {
            Some(violation)
                if violation.property == self.judges
                    && self.plays.contains(&subject)
                    && !self.moral.is_empty() =>
            {
                self.moral.clone()
            }
            Some(violation) => explain_cause(violation, events).unwrap_or_default(),
            None if finding.verdict == Verdict::Safe && self.plays == [subject] => {
                self.moral.clone()
            }
            None => String::new(),
        }
    }

    /// An open order may still violate a property, so its timeline cannot be judged safe.
    fn ensure_finished(&self, recording: Recording<'_>) -> Result<(), InputError> {
        let mut names = self.setup.buyers.iter().map(|buyer| buyer.name);
        match names.find(|&name| recording.has_open_order(name)) {
            Some(name) => Err(InputError::UnfinishedOrder(name)),
            None => Ok(()),
        }
    }
}
