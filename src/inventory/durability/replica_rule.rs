//! The replica rule: which replicas must have a write before it is confirmed.
//!
//! Sentinel and Cluster promote the best replica that they can reach, which may not be the best
//! there is. So a write is safe only once every replica that could be promoted has it. `WAIT`
//! returns only a count, which other replicas can reach, so the rule compares sets.

use crate::inventory::AdmissionError;
use crate::store::{Acknowledgements, Address, Candidates, Replica};

/// The acknowledgements that confirm a write.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReplicaRequirement {
    /// The argument of `WAIT`.
    pub count: u32,
    /// The replicas that must be among them, as their primary names them. `None` if any will do.
    members: Option<Vec<Address>>,
}

/// The state of one primary's replicas.
pub(super) struct Observation<'a> {
    /// As the primary lists them.
    pub attached: &'a [Replica],
    /// As Sentinel or the Cluster lists them. `None` if that is unknown.
    pub candidates: Option<&'a Candidates>,
    /// If every promotable replica has itself reported that it follows this primary, how many
    /// distinct servers they are. It is needed where the two lists use different addresses.
    pub follower_count: Option<usize>,
    /// The most replicas that were ever online together.
    pub max_replicas: u32,
}

impl Observation<'_> {
    /// A promotable replica that the primary does not list as online under the same address.
    pub fn find_detached_candidate(&self) -> Option<&Address> {
        let is_attached = |address: &Address| {
            self.list_online()
                .any(|replica| replica.address == *address)
        };
        self.candidates?
            .up
            .iter()
            .find(|&address| !is_attached(address))
    }

    /// Fails if no set of acknowledgements could show that every promotable replica has a write.
    pub fn compute_requirement(&self) -> Result<ReplicaRequirement, AdmissionError> {
        let Some(Candidates {
            up,
            down,
            hidden_count,
        }) = self.candidates
        else {
            return Ok(self.require_members(|_| false, self.max_replicas));
        };
        let is_unlisted =
            |replica: &Replica| !up.contains(&replica.address) && !down.contains(&replica.address);
        let unlisted_count = self
            .list_online()
            .filter(|replica| is_unlisted(replica))
            .count();
        if unlisted_count < *hidden_count {
            return Err(AdmissionError::HiddenReplica);
        }
        let detached = self.find_detached_candidate();
        if let Some((host, port)) = detached {
            let listed_count = self
                .list_online()
                .filter(|replica| up.contains(&replica.address))
                .count();
            let is_attached_under_other_address = self
                .follower_count
                .is_some_and(|count| count + hidden_count <= listed_count + unlisted_count);
            if !is_attached_under_other_address {
                let address = format!("{host}:{port}");
                return Err(AdmissionError::ReplicaDetached { address });
            }
        }
        // A promotable replica that has no known address could be any of the unlisted ones.
        let requires_unlisted = *hidden_count > 0 || detached.is_some();
        let is_promotable = |replica: &Replica| {
            up.contains(&replica.address) || requires_unlisted && is_unlisted(replica)
        };
        Ok(self.require_members(is_promotable, self.max_replicas.min(1)))
    }

    /// A responsive replica is always a member, since it can become promotable at any time.
    fn require_members(
        &self,
        is_promotable: impl Fn(&Replica) -> bool,
        min_count: u32,
    ) -> ReplicaRequirement {
        let members = self
            .list_online()
            .filter(|replica| replica.is_responsive || is_promotable(replica));
        let members: Vec<_> = members.map(|replica| replica.address.clone()).collect();
        ReplicaRequirement {
            count: min_count.max(members.len() as u32),
            members: Some(members),
        }
    }

    fn list_online(&self) -> impl Iterator<Item = &Replica> {
        self.attached.iter().filter(|replica| replica.is_online)
    }
}

impl ReplicaRequirement {
    /// Any `count` replicas.
    pub fn from_count(count: u32) -> Self {
        Self {
            count,
            members: None,
        }
    }

    /// The requirement once the list of promotable replicas is too old to rely on.
    pub(super) fn to_expired(&self, max_replicas: u32) -> Self {
        let min_count = if self.members.is_some() {
            max_replicas
        } else {
            0
        };
        Self {
            count: self.count.max(min_count),
            ..self.clone()
        }
    }

    pub(super) fn is_met_by(&self, acknowledgements: &Acknowledgements) -> bool {
        let Acknowledgements {
            count,
            acknowledged,
            pending,
        } = acknowledgements;
        let has_members = |members: &Vec<Address>| {
            members.iter().all(|address| {
                acknowledged
                    .iter()
                    .any(|replica| replica.address == *address)
            }) && !pending.iter().any(|replica| replica.is_responsive)
        };
        *count >= self.count && self.members.as_ref().is_none_or(has_members)
    }
}

#[cfg(test)]
mod tests;
