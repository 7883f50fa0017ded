//! Queries the sentinels, and takes the majority's view.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::{Address, Candidates, Discovery, Node, get_or_insert_node, query_node};

use crate::store::Cause;

/// A sentinel's record of one server.
type Fields = HashMap<String, String>;

impl Discovery {
    /// The primary that most sentinels name. A partitioned one may still name the old one.
    pub(super) async fn query_primary(&self, name: &str) -> Result<Address, Cause> {
        let command = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", name];
        let queries = self
            .seeds
            .iter()
            .map(|sentinel| query_node::<Option<Address>>(sentinel, &command));
        let mut replies: FuturesUnordered<_> = queries.collect();
        let (mut votes, mut cause) = (
            HashMap::<_, usize>::new(),
            Cause::from("no sentinel replied"),
        );
        while let Some(reply) = replies.next().await {
            match reply {
                Ok(Some(address)) => *votes.entry(address).or_default() += 1,
                Ok(None) => cause = format!("Sentinel knows no primary named {name:?}").into(),
                Err(error) => cause = error,
            }
            if votes.values().any(|&count| count > self.seeds.len() / 2) {
                break;
            }
        }
        let winner = votes.into_iter().max_by_key(|&(_, count)| count);
        winner.map(|(address, _)| address).ok_or(cause)
    }

    pub(super) async fn query_candidates(
        &self,
        name: &str,
        primary: &Address,
    ) -> Option<Candidates> {
        if let Some(candidates) = count_votes(&self.seeds, name, primary).await {
            return Some(candidates);
        }
        // The seeds may be too few for a majority, as with one DNS name for all. Any sentinel lists
        // the others.
        let seed = fastrand::choice(&self.seeds)?;
        let others: Vec<Fields> = query_node(seed, &["SENTINEL", "SENTINELS", name])
            .await
            .ok()?;
        if others.len() < self.seeds.len() {
            return None;
        }
        let node =
            |address| get_or_insert_node(seed.info(), address, &mut self.other_sentinels.lock());
        let others = others.iter().filter_map(parse_address).map(node);
        let sentinels: Vec<_> = others.chain([Arc::clone(seed)]).collect();
        count_votes(&sentinels, name, primary).await
    }
}

/// One sentinel's view of a primary.
struct View {
    sentinel_count: usize,
    /// Each listed replica, and whether this sentinel would refuse to promote it.
    replicas: Vec<(Address, bool)>,
    hidden_count: usize,
}

/// A replica is down if a majority of all sentinels, queried or not, would refuse to promote it.
async fn count_votes(sentinels: &[Arc<Node>], name: &str, primary: &Address) -> Option<Candidates> {
    let queries = sentinels
        .iter()
        .map(|sentinel| query_view(sentinel, name, primary));
    let mut views: FuturesUnordered<_> = queries.collect();
    let mut down_votes = HashMap::<_, usize>::new();
    let mut voter_count = 0;
    let mut majority = 1;
    let mut hidden_count = 0;
    while let Some(view) = views.next().await {
        let Some(view) = view else {
            continue;
        };
        voter_count += 1;
        majority = majority.max(view.sentinel_count / 2 + 1);
        hidden_count = hidden_count.max(view.hidden_count);
        for (address, is_down) in view.replicas {
            *down_votes.entry(address).or_default() += usize::from(is_down);
        }
        if voter_count >= majority
            && down_votes
                .values()
                .all(|&votes| votes == 0 || votes >= majority)
        {
            break;
        }
    }
    let (down, up) = down_votes
        .keys()
        .cloned()
        .partition(|address| down_votes[address] >= majority);
    (voter_count >= majority).then_some(Candidates {
        up,
        down,
        hidden_count,
    })
}

/// `None` unless the sentinel agrees on the primary.
async fn query_view(sentinel: &Node, name: &str, primary: &Address) -> Option<View> {
    let replicas: Vec<Fields> = query_node(sentinel, &["SENTINEL", "REPLICAS", name])
        .await
        .ok()?;
    // Read second, so that a failover between the two queries is noticed.
    let primary_fields: Fields = query_node(sentinel, &["SENTINEL", "MASTER", name])
        .await
        .ok()?;
    let parse_count = |field| primary_fields.get(field)?.parse::<usize>().ok();
    let replicas = replicas.iter().filter_map(|fields| {
        let is_down = fields.get("flags")?.contains("s_down");
        let is_excluded = fields
            .get("slave-priority")
            .is_some_and(|priority| priority == "0");
        Some((parse_address(fields)?, is_down || is_excluded))
    });
    let replicas: Vec<_> = replicas.collect();
    let view = View {
        sentinel_count: parse_count("num-other-sentinels")? + 1,
        hidden_count: parse_count("num-slaves")?.saturating_sub(replicas.len()),
        replicas,
    };
    (parse_address(&primary_fields)? == *primary).then_some(view)
}

fn parse_address(server: &Fields) -> Option<Address> {
    Some((server.get("ip")?.clone(), server.get("port")?.parse().ok()?))
}
