//! Reads a Cluster primary's replicas from `CLUSTER NODES`.
//!
//! `CLUSTER SLOTS` omits a replica that has not synced since it started. With
//! `cluster-replica-validity-factor 0`, the Cluster can promote such a replica.

use super::{Address, Candidates, Node, query_node};

/// One line of `CLUSTER NODES`.
struct NodeRecord<'a> {
    id: &'a str,
    ip: &'a str,
    port: u16,
    /// Empty unless the node announces one.
    hostname: &'a str,
    flags: Vec<&'a str>,
    primary_id: &'a str,
    has_slots: bool,
}

/// `None` if `primary` does not reply, refuses the command, or serves no slots.
pub(super) async fn query_candidates(primary: &Node, address: &Address) -> Option<Candidates> {
    let reply: String = query_node(primary, &["CLUSTER", "NODES"]).await.ok()?;
    parse_candidates(&reply, &address.0)
}

fn parse_candidates(reply: &str, primary_host: &str) -> Option<Candidates> {
    let records = reply.lines().map(NodeRecord::parse);
    let records: Vec<_> = records.collect::<Option<_>>()?;
    let primary = records
        .iter()
        .find(|record| record.has_flag("myself") && record.has_slots)?;
    // A TLS certificate may name only the hostname.
    let uses_hostnames = primary.hostname == primary_host;
    let mut candidates = Candidates::default();
    for replica in records.iter().filter(|it| it.primary_id == primary.id) {
        let host = match uses_hostnames && !replica.hostname.is_empty() {
            true => replica.hostname,
            false => replica.ip,
        };
        // `fail` needs a majority of the primaries, whereas `fail?` is one node's suspicion.
        let list = match replica.has_flag("fail") || replica.has_flag("nofailover") {
            true => &mut candidates.down,
            false => &mut candidates.up,
        };
        list.push((host.to_owned(), replica.port));
    }
    Some(candidates)
}

impl<'a> NodeRecord<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [id, endpoint, flags, primary_id, _, _, _, _, ref slots @ ..] = fields[..] else {
            return None;
        };
        // The format is `ip:port@bus-port[,hostname[,key=value]...]`.
        let (address, suffix) = endpoint.split_once('@').unwrap_or((endpoint, ""));
        let (ip, port) = address.rsplit_once(':')?;
        Some(Self {
            id,
            ip,
            port: port.parse().ok()?,
            hostname: suffix.split(',').nth(1).unwrap_or_default(),
            flags: flags.split(',').collect(),
            primary_id,
            has_slots: !slots.is_empty(),
        })
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLY: &str = "\
        a 10.0.0.1:7001@17001,a.test myself,master - 0 0 1 connected 0-8191\n\
        b 10.0.0.2:7002@17002,b.test,shard-id=1 slave a 0 0 1 connected\n\
        c fd00::3:7003@17003 slave,fail? a 0 0 1 disconnected\n\
        d 10.0.0.4:7004@17004 slave,fail a 0 0 1 disconnected\n\
        e 10.0.0.5:7005@17005 slave,nofailover a 0 0 1 connected\n\
        f 10.0.0.6:7006@17006 master - 0 0 2 connected 8192-16383\n\
        g 10.0.0.7:7007@17007 slave f 0 0 2 connected\n";

    fn create_addresses(addresses: [(&str, u16); 2]) -> [Address; 2] {
        addresses.map(|(host, port)| (host.to_owned(), port))
    }

    #[test]
    fn a_replica_is_promotable_unless_it_is_flagged_fail_or_nofailover() {
        let Candidates { up, down, .. } = parse_candidates(REPLY, "10.0.0.1").unwrap();
        assert_eq!(
            up,
            create_addresses([("10.0.0.2", 7002), ("fd00::3", 7003)])
        );
        assert_eq!(
            down,
            create_addresses([("10.0.0.4", 7004), ("10.0.0.5", 7005)])
        );
    }

    #[test]
    fn replicas_are_listed_by_hostname_if_the_primary_is_reached_by_hostname() {
        let Candidates { up, .. } = parse_candidates(REPLY, "a.test").unwrap();
        assert_eq!(up, create_addresses([("b.test", 7002), ("fd00::3", 7003)]));
    }

    #[test]
    fn a_node_without_slots_or_a_malformed_line_gives_no_list() {
        for reply in [REPLY.replace(" 0-8191", ""), REPLY.replace(":7002", "")] {
            assert!(parse_candidates(&reply, "10.0.0.1").is_none(), "{reply}");
        }
    }
}
