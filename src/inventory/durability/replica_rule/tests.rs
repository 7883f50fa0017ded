//! The rule, over every state of a primary and two replicas.

use super::*;

/// A replica's connection to the primary.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Link {
    Detached,
    Syncing,
    Frozen,
    Responsive,
}

/// How Sentinel or the Cluster lists a replica.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Listing {
    Up,
    /// Promotable, and listed under another address than the primary uses.
    Translated,
    Hidden,
    Down,
}

#[derive(Debug, Clone, Copy)]
struct Node {
    link: Link,
    listing: Listing,
    /// The link may have changed by the time of a write.
    link_at_write: Link,
    has_write: bool,
}

#[derive(Debug, Clone, Copy)]
struct State {
    nodes: [Node; 2],
    are_candidates_known: bool,
}

fn list_states() -> Vec<State> {
    use {Link::*, Listing::*};
    let mut nodes = Vec::new();
    for link in [Detached, Syncing, Frozen, Responsive] {
        for listing in [Up, Translated, Hidden, Down] {
            for link_at_write in [Detached, Syncing, Frozen, Responsive] {
                nodes.extend([false, true].map(|has_write| Node {
                    link,
                    listing,
                    link_at_write,
                    has_write,
                }));
            }
        }
    }
    let pairs = nodes
        .iter()
        .flat_map(|&first| nodes.iter().map(move |&second| [first, second]));
    pairs
        .flat_map(|nodes| {
            [false, true].map(|are_candidates_known| State {
                nodes,
                are_candidates_known,
            })
        })
        .collect()
}

fn is_online(link: Link) -> bool {
    matches!(link, Link::Frozen | Link::Responsive)
}

fn create_replica(index: usize, link: Link) -> Option<Replica> {
    (link != Link::Detached).then(|| Replica {
        address: ("replica".to_owned(), index as u16),
        is_online: is_online(link),
        is_responsive: link == Link::Responsive,
        offset: 0,
    })
}

impl State {
    fn compute_requirement(&self) -> Result<ReplicaRequirement, AdmissionError> {
        let mut candidates = Candidates::default();
        let mut attached = Vec::new();
        let mut are_all_following = true;
        for (index, node) in self.nodes.iter().enumerate() {
            attached.extend(create_replica(index, node.link));
            let build_address = |host: &str| (host.to_owned(), index as u16);
            match node.listing {
                Listing::Up => candidates.up.push(build_address("replica")),
                Listing::Translated => candidates.up.push(build_address("translated")),
                Listing::Hidden => candidates.hidden_count += 1,
                Listing::Down => candidates.down.push(build_address("replica")),
            }
            are_all_following &=
                is_online(node.link) || matches!(node.listing, Listing::Hidden | Listing::Down);
        }
        let observation = Observation {
            attached: &attached,
            candidates: self.are_candidates_known.then_some(&candidates),
            follower_count: are_all_following.then_some(candidates.up.len()),
            max_replicas: 2,
        };
        observation.compute_requirement()
    }

    fn collect_acknowledgements(&self) -> Acknowledgements {
        let mut acknowledgements = Acknowledgements::default();
        for (index, node) in self.nodes.iter().enumerate() {
            let replica = create_replica(index, node.link_at_write);
            if node.has_write && is_online(node.link_at_write) {
                acknowledgements.count += 1;
                acknowledgements.acknowledged.extend(replica);
            } else {
                acknowledgements.pending.extend(replica);
            }
        }
        acknowledgements
    }

    fn is_confirmed(&self) -> bool {
        self.compute_requirement()
            .is_ok_and(|requirement| requirement.is_met_by(&self.collect_acknowledgements()))
    }

    /// Whether the write survives the loss of the primary, whichever replica is promoted.
    fn is_safe(&self) -> bool {
        let is_promotable =
            |node: &Node| !self.are_candidates_known || node.listing != Listing::Down;
        self.nodes.iter().any(|node| node.has_write)
            && self
                .nodes
                .iter()
                .all(|node| node.has_write || !is_promotable(node))
    }
}

#[test]
fn every_promotable_replica_has_a_confirmed_write() {
    for state in list_states() {
        assert!(state.is_safe() || !state.is_confirmed(), "{state:?}");
    }
}

/// The control: the same states show the loss once the sets are not compared.
#[test]
fn a_count_alone_confirms_writes_that_a_failover_loses() {
    let is_confirmed_by_count = |state: &State| {
        state.compute_requirement().is_ok_and(|requirement| {
            ReplicaRequirement::from_count(requirement.count)
                .is_met_by(&state.collect_acknowledgements())
        })
    };
    assert!(
        list_states()
            .iter()
            .any(|state| is_confirmed_by_count(state) && !state.is_safe())
    );
}

#[test]
fn a_write_is_confirmed_once_every_replica_has_it_or_is_marked_as_down() {
    let mut checked_count = 0;
    for state in list_states() {
        let is_healthy = |node: &Node| {
            node.link == Link::Responsive && node.link_at_write == node.link && node.has_write
        };
        let is_excluded = |node: &Node| {
            state.are_candidates_known
                && node.listing == Listing::Down
                && ![node.link, node.link_at_write].contains(&Link::Responsive)
        };
        if state.nodes.iter().any(is_healthy)
            && state
                .nodes
                .iter()
                .all(|node| is_healthy(node) || is_excluded(node))
        {
            assert!(state.is_confirmed(), "{state:?}");
            checked_count += 1;
        }
    }
    assert!(checked_count > 100, "only {checked_count} states");
}

#[test]
fn an_expired_requirement_is_as_strict_as_one_without_candidates() {
    for state in list_states() {
        let is_confirmed = state.compute_requirement().is_ok_and(|requirement| {
            requirement
                .to_expired(2)
                .is_met_by(&state.collect_acknowledgements())
        });
        assert!(
            !is_confirmed || state.nodes.iter().all(|node| node.has_write),
            "{state:?}"
        );
    }
}

#[test]
fn a_replica_that_has_returned_since_the_check_must_acknowledge_too() {
    for state in list_states() {
        let is_pending = |node: &Node| node.link_at_write == Link::Responsive && !node.has_write;
        assert!(
            !state.is_confirmed() || !state.nodes.iter().any(is_pending),
            "{state:?}"
        );
    }
}
