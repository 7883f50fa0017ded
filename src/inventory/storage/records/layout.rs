//! Fixed-size binary records. One definition gives the Rust codec and the Lua `struct` format.

/// The integers that a Lua number holds exactly are smaller than this.
const MAX_EXACT_FLOAT: f64 = (1_u64 << 53) as f64;

/// How an integer field is stored.
#[derive(Clone, Copy)]
pub enum Encoding {
    /// A little-endian 8-byte float, which Lua reads fastest.
    Float,
    /// This many low-order bytes, big-endian.
    BigEndian(usize),
}

/// The names and encodings of a record's fields, in order.
pub struct Layout(pub &'static [(&'static str, Encoding)]);

impl Encoding {
    pub const fn get_size(self) -> usize {
        match self {
            Self::Float => 8,
            Self::BigEndian(size) => size,
        }
    }

    pub fn write(self, value: i64, out: &mut Vec<u8>) {
        match self {
            Self::Float => out.extend((value as f64).to_le_bytes()),
            Self::BigEndian(size) => out.extend(&value.to_be_bytes()[8 - size..]),
        }
    }

    /// Consumes one field from `input`. `None` if `input` is too short, or the value is no integer.
    pub fn read(self, input: &mut &[u8]) -> Option<i64> {
        let bytes = input.split_off(..self.get_size())?;
        match self {
            Self::Float => {
                let value = f64::from_le_bytes(bytes.try_into().ok()?);
                (value.fract() == 0.0 && value.abs() < MAX_EXACT_FLOAT).then_some(value as i64)
            }
            Self::BigEndian(_) => Some(
                bytes
                    .iter()
                    .fold(0, |sum, &byte| sum << 8 | i64::from(byte)),
            ),
        }
    }
}

impl Layout {
    pub const fn get_size(&self) -> usize {
        match self.0 {
            [] => 0,
            [(_, encoding), rest @ ..] => encoding.get_size() + Self(rest).get_size(),
        }
    }

    #[cfg(test)]
    pub fn list_field_names(&self) -> Vec<&'static str> {
        self.0.iter().map(|&(name, _)| name).collect()
    }

    #[cfg(test)]
    pub fn get_offset(&self, field: &str) -> usize {
        let before = self.0.iter().take_while(|&&(name, _)| name != field);
        before.map(|(_, encoding)| encoding.get_size()).sum()
    }

    /// The format for Lua's `struct.pack`. A byte order applies until the next one is given.
    #[cfg(test)]
    pub fn to_lua_format(&self) -> String {
        let mut format = String::new();
        let mut current_order = "";
        for &(_, encoding) in self.0 {
            let (order, code) = match encoding {
                Encoding::Float => ("<", "d".to_owned()),
                Encoding::BigEndian(size) => (">", format!("I{size}")),
            };
            if std::mem::replace(&mut current_order, order) != order {
                format += order;
            }
            format += &code;
        }
        format
    }
}

/// Defines a struct of `i64` fields, with its [`Layout`] and its codec.
macro_rules! define_record {
    ($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $encoding:expr,)+ }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        #[repr(C)]
        pub struct $name {
            $($(#[$field_meta])* pub $field: i64,)+
        }

        #[allow(dead_code, reason = "not every record needs every item")]
        impl $name {
            pub const LAYOUT: Layout = Layout(&[$((stringify!($field), $encoding)),+]);
            pub const BYTES: usize = Self::LAYOUT.get_size();

            pub fn encode(&self, out: &mut Vec<u8>) {
                $($encoding.write(self.$field, out);)+
            }

            /// Consumes one record from `input`.
            pub fn decode(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $encoding.read(input)?,)+ })
            }
        }
    };
}
pub(super) use define_record;

/// The index of a record's field in the Lua table that holds the record.
macro_rules! get_lua_index {
    ($record:ty, $field:ident) => {
        (std::mem::offset_of!($record, $field) / size_of::<i64>() + 1) as i64
    };
}
pub(in crate::inventory::storage) use get_lua_index;
