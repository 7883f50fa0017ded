//! MySQL's packets, and the values in them.

use super::message::{Parsed, ProtocolError, escape_bytes};

pub const TRUNCATED: ProtocolError = ProtocolError("a packet is truncated");
/// A payload of this length continues in the next packet.
const CONTINUED_LENGTH: usize = 0xff_ffff;
const NULL_MARKER: u8 = 0xfb;

/// The unread bytes of one packet's payload.
#[derive(Debug, Clone, Copy)]
pub struct Packet<'a>(pub &'a [u8]);

pub fn parse_packet(bytes: &[u8]) -> Parsed<Packet<'_>> {
    match Packet(bytes).read_integer(3).map(|length| length as usize) {
        Err(_) => Ok(None),
        Ok(CONTINUED_LENGTH) => Err(ProtocolError("a message is longer than 16 MiB")),
        Ok(length) => Ok(bytes.get(4..4 + length).map(|it| (Packet(it), 4 + length))),
    }
}

impl<'a> Packet<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], ProtocolError> {
        self.0.split_off(..length).ok_or(TRUNCATED)
    }

    /// A little-endian integer of `width` bytes.
    pub fn read_integer(&mut self, width: usize) -> Result<u64, ProtocolError> {
        Ok(self
            .take(width)?
            .iter()
            .rev()
            .fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// An integer whose first byte says how long it is.
    pub fn read_length(&mut self) -> Result<u64, ProtocolError> {
        match self.read_integer(1)? {
            0xfc => self.read_integer(2),
            0xfd => self.read_integer(3),
            0xfe => self.read_integer(8),
            value => Ok(value),
        }
    }

    fn read_string(&mut self) -> Result<&'a [u8], ProtocolError> {
        let length = self.read_length()?;
        self.take(length as usize)
    }

    /// `types` are those of the last execution. They are replaced if the client sends new ones.
    pub fn read_parameters(
        &mut self,
        count: usize,
        has_names: bool,
        types: &mut Vec<u8>,
    ) -> Result<Vec<String>, ProtocolError> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let nulls = self.take(count.div_ceil(8))?;
        if self.read_integer(1)? == 1 {
            types.clear();
            for _ in 0..count {
                types.push(self.take(2)?[0]);
                if has_names {
                    self.read_string()?;
                }
            }
        }
        self.read_binary_values(&types[..count.min(types.len())], nulls, 0)
    }

    /// At most `limit` values of a row. It is binary if it has `types`.
    pub fn read_row(
        &mut self,
        types: Option<&[u8]>,
        limit: usize,
    ) -> Result<Vec<String>, ProtocolError> {
        if let Some(types) = types {
            self.take(1)?;
            let nulls = self.take((types.len() + 2).div_ceil(8))?;
            return self.read_binary_values(&types[..limit.min(types.len())], nulls, 2);
        }
        let mut values = Vec::new();
        while values.len() < limit && !self.0.is_empty() {
            values.push(match self.0[0] {
                NULL_MARKER => self.take(1).map(|_| "NULL".to_owned())?,
                _ => escape_bytes(self.read_string()?),
            });
        }
        Ok(values)
    }

    fn read_binary_values(
        &mut self,
        types: &[u8],
        nulls: &[u8],
        first_bit: usize,
    ) -> Result<Vec<String>, ProtocolError> {
        let values =
            (first_bit..)
                .zip(types)
                .map(|(bit, &kind)| match nulls[bit / 8] >> (bit % 8) & 1 {
                    0 => self.read_binary_value(kind),
                    _ => Ok("NULL".to_owned()),
                });
        values.collect()
    }

    /// `kind` is one of the `MYSQL_TYPE_` constants.
    fn read_binary_value(&mut self, kind: u8) -> Result<String, ProtocolError> {
        let width = match kind {
            1 => 1,
            2 | 13 => 2,
            3 | 9 => 4,
            8 => 8,
            4 => return Ok(f32::from_bits(self.read_integer(4)? as u32).to_string()),
            5 => return Ok(f64::from_bits(self.read_integer(8)?).to_string()),
            6 => return Ok("NULL".to_owned()),
            7 | 10 | 12 => {
                let mut time = Packet(self.read_string()?);
                let [year, month, day, hour, minute, second] =
                    [2, 1, 1, 1, 1, 1].map(|it| time.read_integer(it).unwrap_or(0));
                return Ok(format!(
                    "{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}"
                ));
            }
            _ => return Ok(escape_bytes(self.read_string()?)),
        };
        let unused_bits = 64 - 8 * width;
        Ok(((self.read_integer(width)? << unused_bits).cast_signed() >> unused_bits).to_string())
    }
}
