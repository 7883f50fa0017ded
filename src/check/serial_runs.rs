//! Plays a scenario's requests one at a time, as the [oracle](super::oracle) needs them.

use std::time::Duration;

use anyhow::bail;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until, timeout};

use super::explorer::{A, B};
use super::harness::{CALL_TIMEOUT, Harness};
use super::oracle::{
    Difference, Ending, LEASE_END, Mismatch, RequestId, SerialOracle, list_serial_orders,
    measure_distance,
};
use super::response::{OrderResponse, Outcome};
use super::spec::Scenario;
use super::stores::Change;

pub const UNREPEATABLE: &str = "the same requests from the same snapshot ended differently";
/// Equal runs are this far apart, so that a time in whole seconds differs between them.
const MIN_REPEAT_INTERVAL: Duration = Duration::from_secs(1);
/// Before a mismatch is reported, so many of the nearest serial orders are run again. A value with
/// few choices needs several repeats to show that it is random.
const REPEATED_ORDERS: usize = 3;
const MAX_REPEATS: usize = 6;
const MAX_REPEAT_TIME: Duration = Duration::from_secs(2);
/// A request that gets one of these in every serial run has a mistake.
const MISTAKE_STATUSES: [u16; 5] = [401, 403, 404, 405, 415];

fn name_request(scenario: &Scenario, id @ (operation, index): RequestId) -> String {
    if id == LEASE_END {
        return "the leases end".to_owned();
    }
    let name = ['a', 'b'][operation];
    match scenario.operations[operation].len() {
        1 => name.into(),
        _ => format!("{name}[{}]", index + 1),
    }
}

impl Harness<'_> {
    /// Runs both serial orders twice, to learn what is random. `first` is how `a` responded the first
    /// time that the service saw it.
    pub async fn learn_serial_runs(
        &mut self,
        scenario: &Scenario,
        first: &OrderResponse,
    ) -> anyhow::Result<()> {
        let mut problem = self.find_unrepeatable(scenario, Some(first)).await?;
        if problem.is_some() {
            self.oracle = SerialOracle::new(self.spec.ignore.clone());
            self.oracle.needs_restarts = true;
            problem = self.find_unrepeatable(scenario, None).await?;
        }
        if let Some(problem) = problem {
            bail!(
                "{UNREPEATABLE}, even after a restart: {problem}\n\
                 Put data that is random into `ignore`. A login must be kept in a store, and not in one copy's memory"
            );
        }
        let responses = || {
            self.oracle
                .references
                .values()
                .flat_map(|it| &it.0.responses)
        };
        for ((operation, index), name, _, response) in responses() {
            let has_succeeded = responses().any(|it| it.0.0 == *operation && it.2 == Outcome::Sold);
            let mut own = responses().filter(|it| it.1 == *name);
            if !has_succeeded
                || own.all(|it| it.2 != Outcome::Sold && MISTAKE_STATUSES.contains(&it.3.status))
            {
                let call = &scenario.operations[*operation][*index];
                return Err(self.services[*operation].build_error(&format!(
                    "`{call}` does not succeed in either serial order, so there is nothing to race\n`{name}` got: {response}"
                )));
            }
        }
        // Their hashes depend on what was learned.
        for (ending, _) in self.oracle.references.values() {
            for operation in [A, B] {
                let own = ending.responses.iter().filter(|it| it.0.0 == operation);
                let response = OrderResponse {
                    responses: own.map(|it| (it.2, it.3.clone())).collect(),
                    ..OrderResponse::from_failure("")
                };
                self.profile
                    .serial_responses
                    .insert(self.oracle.hash_response(&response));
            }
        }
        Ok(())
    }

    async fn find_unrepeatable(
        &mut self,
        scenario: &Scenario,
        first: Option<&OrderResponse>,
    ) -> anyhow::Result<Option<String>> {
        let [a, b] = [A, B]
            .map(|it| Vec::from_iter((0..scenario.operations[it].len()).map(|index| (it, index))));
        let orders = [[&a[..], &b].concat(), [&b[..], &a].concat()];
        let ending = self.get_reference(scenario, &orders[0]).await?;
        let outcomes = ending
            .responses
            .iter()
            .filter(|it| it.0.0 == A)
            .map(|it| it.2);
        if first.is_some_and(|it| !outcomes.eq(it.responses.iter().map(|it| it.0))) {
            return Ok(Some("`a` got another status the first time".into()));
        }
        let repeat_time = Instant::now() + MIN_REPEAT_INTERVAL;
        self.get_reference(scenario, &orders[1]).await?;
        sleep_until(repeat_time).await;
        for order in &orders {
            if let Err(difference) = self.repeat_reference(scenario, order).await? {
                return Ok(Some(difference.text));
            }
        }
        let number = self
            .oracle
            .find_remembered_number()
            .filter(|_| !self.oracle.needs_restarts);
        Ok(number.map(|(container, field)| format!("{container}.{field} differs")))
    }

    /// Runs a serial order again, and on every other call with the copies swapped. See
    /// [`SerialOracle::learn_from_repeat`].
    async fn repeat_reference(
        &mut self,
        scenario: &Scenario,
        order: &[RequestId],
    ) -> anyhow::Result<Result<bool, Difference>> {
        let first = self
            .get_reference(scenario, order)
            .await?
            .list_rows(|_| true);
        let swaps_copies = self.oracle.references[order].1.is_multiple_of(2);
        let second = self
            .run_serially(scenario, order, swaps_copies)
            .await?
            .list_rows(|_| true);
        self.oracle
            .references
            .entry(order.to_vec())
            .and_modify(|it| it.1 += 1);
        Ok(self.oracle.learn_from_repeat(&first, &second))
    }

    async fn get_reference(
        &mut self,
        scenario: &Scenario,
        order: &[RequestId],
    ) -> anyhow::Result<&Ending> {
        if !self.oracle.references.contains_key(order) {
            let ending = self.run_serially(scenario, order, false).await?;
            self.oracle.references.insert(order.to_vec(), (ending, 0));
        }
        Ok(&self.oracle.references[order].0)
    }

    async fn run_serially(
        &mut self,
        scenario: &Scenario,
        order: &[RequestId],
        swaps_copies: bool,
    ) -> anyhow::Result<Ending> {
        self.reset(1).await?;
        let mut operations = [
            self.create_order(A, A).await?,
            self.create_order(B, B).await?,
        ];
        let mut ending = Ending::default();
        let mut has_stopped = [false; 2];
        for &id @ (operation, index) in order {
            if id == LEASE_END {
                self.stores.remove_leases().await?;
            }
            if id == LEASE_END || has_stopped[operation] {
                continue;
            }
            let service = &self.services[operation ^ usize::from(swaps_copies)];
            let sent = timeout(
                CALL_TIMEOUT,
                operations[operation].send_request(index, &service.endpoint),
            )
            .await;
            let Ok(Ok((outcome, response, has_captures))) = sent else {
                let call = &scenario.operations[operation][index];
                return Err(service.build_error(&format!(
                    "`{call}` got no response, although no other request ran"
                )));
            };
            has_stopped[operation] = outcome == Outcome::Unknown || !has_captures;
            ending
                .responses
                .push((id, name_request(scenario, id), outcome, response));
            self.wait_until_quiet(self.profile.get_job_timeout()).await;
        }
        ending.changes = self.stores.read_changes().await?;
        ending.ended_at = Timestamp::now();
        Ok(ending)
    }

    /// `None` if some serial run ends with `changes` and with the `responses` to `a` and `b`.
    pub async fn find_mismatch(
        &mut self,
        scenario: &Scenario,
        responses: [&OrderResponse; 2],
        changes: Vec<Change>,
        has_lease_ended: bool,
    ) -> anyhow::Result<Option<Mismatch>> {
        let mut actual = Ending {
            changes,
            ended_at: Timestamp::now(),
            responses: Vec::new(),
        };
        // Each request that may have run, and its outcome. An operation that failed may have gone on.
        let mut sent = [Vec::new(), Vec::new()];
        for (operation, result) in responses.into_iter().enumerate() {
            for (index, (outcome, response)) in result.responses.iter().enumerate() {
                let id = (operation, index);
                actual
                    .responses
                    .push((id, name_request(scenario, id), *outcome, response.clone()));
                sent[operation].push(*outcome);
            }
            if result.is_failure {
                sent[operation].resize(scenario.operations[operation].len(), Outcome::Unknown);
            }
        }
        loop {
            let mut candidates = Vec::new();
            for order in list_serial_orders(&sent, has_lease_ended) {
                let is_compared =
                    |id: RequestId| order.contains(&id) && sent[id.0][id.1] != Outcome::Unknown;
                let expected = self
                    .get_reference(scenario, &order)
                    .await?
                    .list_rows(is_compared);
                let differences = self
                    .oracle
                    .compare_rows(&actual.list_rows(is_compared), &expected);
                if differences.is_empty() {
                    return Ok(None);
                }
                candidates.push((order, differences));
            }
            candidates.sort_by_key(|it| measure_distance(&it.1));
            let orders: Vec<_> = candidates
                .iter()
                .take(REPEATED_ORDERS)
                .map(|it| &it.0[..])
                .collect();
            if self.find_more_random_columns(scenario, &orders).await? {
                // Earlier runs were judged, and their responses hashed, by other rules.
                self.profile.revision += 1;
                continue;
            }
            let (order, differences) = candidates.remove(0);
            let names: Vec<_> = order.iter().map(|&id| name_request(scenario, id)).collect();
            let serial_order = if names.is_empty() {
                "no request".to_owned()
            } else {
                names.join(", then ")
            };
            return Ok(Some(Mismatch {
                serial_order,
                differences,
            }));
        }
    }

    /// The first of `orders` is always run again, since a date may have changed since its last run.
    async fn find_more_random_columns(
        &mut self,
        scenario: &Scenario,
        orders: &[&[RequestId]],
    ) -> anyhow::Result<bool> {
        let deadline = Instant::now() + MAX_REPEAT_TIME;
        for (index, &order) in orders.repeat(MAX_REPEATS).iter().enumerate() {
            let repeat_count = self.oracle.references[order].1;
            if index > 0
                && (repeat_count >= MAX_REPEATS || (repeat_count > 0 && Instant::now() > deadline))
            {
                continue;
            }
            match self.repeat_reference(scenario, order).await? {
                Ok(false) => {}
                Ok(true) => return Ok(true),
                Err(difference) => bail!("{UNREPEATABLE}: {}", difference.text),
            }
        }
        Ok(false)
    }
}
