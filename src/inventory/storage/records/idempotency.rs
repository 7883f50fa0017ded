//! The idempotency record, which makes a request take effect once however often it is sent.
//!
//! It is stored under a request id in the table `answers`, and has one entry for each use of a key.
//! An entry is a [`Header`], an [`Identity`], a tag for each line's SKU, and each line's remaining
//! stock. All orders and voids of a key share one record, so each can see the others.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::digest::{compute_digest, compute_short_digest};
use super::layout::Encoding::{self, BigEndian};
use super::layout::{Layout, define_record};
use crate::inventory::Error;
use crate::inventory::domain::{EntryId, Event, EventId, EventKind, Order, Refund};
use crate::inventory::storage::msgpack::pack;

pub type RequestId = [u8; 16];

/// Records are kept at least this long, which exceeds the time for which an instance resends.
pub const MIN_LIFETIME_MS: i64 = 60_000;
/// Bounds the size of a record, which each request with its key reads.
pub const MAX_KEY_USES: u32 = 1000;

const TAG: Encoding = BigEndian(5);
const REMAINING_UNITS: Encoding = BigEndian(5);
const LINE_BYTES: usize = TAG.get_size() + REMAINING_UNITS.get_size();

const SINGLE_LINE_KIND: u8 = b's';
const CART_KIND: u8 = b'c';
const ADJUSTMENT_KIND: u8 = b'a';
const REFUND_KIND: u8 = b'r';
const ITEM_VOIDED_KIND: u8 = b'v';
const KEY_VOIDED_KIND: u8 = b'V';

define_record! {
    /// The event that the request wrote.
    Header {
        /// From the event to the end of its hold, extensions included.
        hold_seconds: BigEndian(4),
        entry_ms: BigEndian(6),
        entry_seq: BigEndian(4),
        position: BigEndian(2),
        /// That of the first item.
        reset_count: BigEndian(3),
    }
}

define_record! {
    /// What a retry must repeat to count as the same request.
    Identity {
        kind: BigEndian(1),
        line_count: BigEndian(1),
        /// It is equal for a cart of one line and that line alone.
        fingerprint: BigEndian(5),
    }
}

/// One use of a key.
pub struct KeyUse<'a> {
    header: Header,
    identity: Identity,
    tags: &'a [u8],
    remaining: &'a [u8],
}

/// The id of the record that has the orders and the voids of `key`.
pub fn derive_order_key_id(key: &str) -> RequestId {
    derive_request_id("", key)
}

pub fn derive_refund_id(order: EventId, key: &str) -> RequestId {
    derive_request_id(&format!("\nrefund\n{order}"), key)
}

/// The id of the record that has the entry of `event`, if its request had a key.
pub fn derive_event_id(event: &Event) -> Option<RequestId> {
    match event.kind {
        EventKind::Sold | EventKind::Held | EventKind::Voided => {
            Some(derive_order_key_id(event.key.as_ref()?))
        }
        // One key may restock a whole catalogue, so each item has its own record.
        EventKind::Adjusted => Some(derive_request_id(&event.lines[0].sku, event.key.as_ref()?)),
        EventKind::Refunded => {
            let (key, _) = event.detail.as_ref()?.refund.as_ref()?;
            Some(derive_refund_id(event.changed_order?, key))
        }
        _ => None,
    }
}

fn derive_request_id(scope: &str, key: &str) -> RequestId {
    compute_digest(&[scope.as_bytes(), b"\n", key.as_bytes()]).to_be_bytes()
}

/// An id that no other request of any process has.
pub fn generate_request_id() -> RequestId {
    static PROCESS_ID: LazyLock<u128> = LazyLock::new(|| uuid::Uuid::new_v4().as_u128());
    static REQUEST_COUNT: AtomicU64 = AtomicU64::new(0);
    (*PROCESS_ID ^ u128::from(REQUEST_COUNT.fetch_add(1, Ordering::Relaxed))).to_be_bytes()
}

pub fn compute_refund_digest(refund: &Refund) -> u64 {
    compute_digest(&[&pack(refund)]) as u64
}

fn compute_tag(sku: &str) -> i64 {
    compute_short_digest([sku.as_bytes()])
}

fn compute_refund_fingerprint(digest: u64) -> i64 {
    (digest >> 24).cast_signed()
}

fn compute_fingerprint(event: &Event) -> i64 {
    if let Some((_, digest)) = event.detail.as_ref().and_then(|it| it.refund.as_ref()) {
        return compute_refund_fingerprint(*digest);
    }
    let request = [
        event.kind.as_str().as_bytes(),
        &event.hold_seconds.to_le_bytes(),
        event.buyer.as_deref().unwrap_or_default().as_bytes(),
    ];
    event
        .lines
        .iter()
        .fold(compute_short_digest(request), |digest, line| {
            compute_short_digest([
                &digest.to_le_bytes(),
                &line.quantity.to_le_bytes(),
                line.sku.as_bytes(),
            ])
        })
}

/// Appends the part of the entry of `event` that the request determines: its identity and its tags.
pub fn append_identity(out: &mut Vec<u8>, event: &Event) {
    let (kind, lines) = match event.kind {
        EventKind::Refunded => (REFUND_KIND, &[][..]),
        EventKind::Voided if event.lines.is_empty() => (KEY_VOIDED_KIND, &[][..]),
        EventKind::Voided => (ITEM_VOIDED_KIND, &event.lines[..]),
        EventKind::Adjusted => (ADJUSTMENT_KIND, &event.lines[..]),
        _ if event.is_cart => (CART_KIND, &event.lines[..]),
        _ => (SINGLE_LINE_KIND, &event.lines[..]),
    };
    let identity = Identity {
        kind: kind.into(),
        line_count: lines.len() as i64,
        fingerprint: compute_fingerprint(event),
    };
    identity.encode(out);
    for line in lines {
        TAG.write(compute_tag(&line.sku), out);
    }
}

/// The size of an entry without its header, from the output of [`append_identity`].
pub fn get_body_size(identity: &[u8]) -> usize {
    Identity::BYTES + (identity.len() - Identity::BYTES) / TAG.get_size() * LINE_BYTES
}

/// The entry that a script stores for `event`, after which its lines had `remaining` units.
pub fn encode_entry(
    event: &Event,
    hold_end_ms: i64,
    reset_count: i64,
    remaining: impl Iterator<Item = i64>,
) -> Vec<u8> {
    let header = Header {
        hold_seconds: ((hold_end_ms - event.id.entry.ms).max(0) + 999) / 1000,
        entry_ms: event.id.entry.ms,
        entry_seq: event.id.entry.seq,
        position: event.id.position.into(),
        reset_count,
    };
    let mut entry = Vec::new();
    header.encode(&mut entry);
    append_identity(&mut entry, event);
    let size = Header::BYTES + get_body_size(&entry[Header::BYTES..]);
    if !matches!(event.kind, EventKind::Refunded | EventKind::Voided) {
        remaining.for_each(|units| REMAINING_UNITS.write(units.max(0), &mut entry));
    }
    entry.resize(size, 0);
    entry
}

/// The id and the entry that make the key of an extended hold last as long as the hold.
pub fn encode_extension(order: &Order) -> Option<(RequestId, Vec<u8>)> {
    let hold_end_ms = order.expires_at?.as_millisecond();
    let entry = encode_entry(&order.placed, hold_end_ms, 0, std::iter::empty());
    Some((derive_event_id(&order.placed)?, entry))
}

/// The entries of a record, in the order in which they were last written.
pub fn decode_record(mut record: &[u8]) -> Result<Vec<KeyUse<'_>>, Error> {
    let mut uses = Vec::new();
    while !record.is_empty() {
        uses.push(KeyUse::decode(&mut record).ok_or_else(|| Error::from_damaged("idempotency"))?);
    }
    Ok(uses)
}

/// Finds the use of which `request` is a retry. `uses` are those that `deduct.lua` found related to it.
pub fn find_original<'a, 'b>(
    uses: &'a [KeyUse<'b>],
    request: &Event,
) -> Result<&'a KeyUse<'b>, Error> {
    let fingerprint = compute_fingerprint(request);
    let original = uses
        .iter()
        .rfind(|it| it.identity.fingerprint == fingerprint);
    match (original, uses.iter().any(KeyUse::is_void)) {
        // A void does not undo an adjustment.
        (Some(original), is_voided) if !is_voided || !original.is_order() => Ok(original),
        (_, true) => Err(Error::KeyVoided),
        (_, false) => Err(Error::KeyReused),
    }
}

impl<'a> KeyUse<'a> {
    fn decode(input: &mut &'a [u8]) -> Option<Self> {
        let header = Header::decode(input)?;
        let identity = Identity::decode(input)?;
        let line_count = identity.line_count as usize;
        Some(Self {
            header,
            identity,
            tags: input.split_off(..line_count * TAG.get_size())?,
            remaining: input.split_off(..line_count * REMAINING_UNITS.get_size())?,
        })
    }

    pub fn get_event_id(&self, partition: u8) -> EventId {
        EventId {
            partition,
            entry: EntryId {
                ms: self.header.entry_ms,
                seq: self.header.entry_seq,
            },
            position: self.header.position as u16,
        }
    }

    pub fn get_time_ms(&self) -> i64 {
        self.header.entry_ms
    }

    pub fn get_hold_ms(&self) -> i64 {
        self.header.hold_seconds * 1000
    }

    /// The remaining stock after each line.
    pub fn list_remaining(&self) -> Vec<u64> {
        let mut bytes = self.remaining;
        std::iter::from_fn(|| REMAINING_UNITS.read(&mut bytes).map(i64::cast_unsigned)).collect()
    }

    pub fn is_order(&self) -> bool {
        matches!(self.identity.kind as u8, SINGLE_LINE_KIND | CART_KIND)
    }

    pub fn is_void(&self) -> bool {
        matches!(self.identity.kind as u8, ITEM_VOIDED_KIND | KEY_VOIDED_KIND)
    }

    /// Whether it bars the key for `sku`, or without one for every item.
    pub fn is_void_of(&self, sku: Option<&str>) -> bool {
        self.identity.kind as u8 == KEY_VOIDED_KIND
            || self.is_void() && sku.is_some_and(|sku| self.has_item(sku))
    }

    pub fn is_refund_with_digest(&self, digest: u64) -> bool {
        self.identity.fingerprint == compute_refund_fingerprint(digest)
    }

    pub fn has_item(&self, sku: &str) -> bool {
        let expected = compute_tag(sku);
        let mut tags = self.tags;
        std::iter::from_fn(|| TAG.read(&mut tags)).any(|tag| tag == expected)
    }

    /// Whether it is the entry of the same request as `other`, and lasts at least as long.
    pub fn includes(&self, other: &Self) -> bool {
        self.get_event_id(0) == other.get_event_id(0)
            && self.identity == other.identity
            && self.tags == other.tags
            && self.header.hold_seconds >= other.header.hold_seconds
    }
}

/// The layout as Lua constants. Lua's offsets start at 1.
#[cfg(test)]
pub(super) fn generate_lua_layout() -> String {
    let event_start = Header::LAYOUT.get_offset("entry_ms") + 1;
    let event_end = Header::LAYOUT.get_offset("reset_count");
    let [kind_offset, line_count_offset] =
        ["kind", "line_count"].map(|name| Header::BYTES + Identity::LAYOUT.get_offset(name) + 1);
    let entry_bytes = Header::BYTES + Identity::BYTES;
    format!(
        "-- An idempotency entry starts with {}.\n\
         local ENTRY_FORMAT, ENTRY_BYTES, LINE_BYTES, TAG_BYTES = '{}', {entry_bytes}, {LINE_BYTES}, {}\n\
         local EVENT_START, EVENT_END = {event_start}, {event_end}\n\
         local KIND_OFFSET, LINE_COUNT_OFFSET, TAGS_OFFSET = {kind_offset}, {line_count_offset}, {}\n\
         local REMAINING_FORMAT, CART_KIND, KEY_VOIDED_KIND = 'I{}', {CART_KIND}, {KEY_VOIDED_KIND}\n\
         local MIN_LIFETIME_MS, MAX_KEY_USES = {MIN_LIFETIME_MS}, {MAX_KEY_USES}\n",
        Header::LAYOUT.list_field_names().join(", "),
        Header::LAYOUT.to_lua_format(),
        TAG.get_size(),
        entry_bytes + 1,
        REMAINING_UNITS.get_size(),
    )
}
