//! Keys as typed, delimited bytes. The encoding is part of the stored format: shared stores digest it.

use alloc::{borrow::Cow, borrow::ToOwned, boxed::Box, rc::Rc, string::String, sync::Arc, vec::Vec};
use core::fmt;
use core::hash::{Hash, Hasher};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const BYTES: u8 = b's';
const UNSIGNED: u8 = b'u';
const NEGATIVE: u8 = b'n';
const ADDRESS: u8 = b'a';
const PARTS: u8 = b'p';
/// In place of a part's one-byte length: the length follows in eight bytes.
const LONG: u8 = u8::MAX;

/// Room for the encoded parts of nearly any key.
const SHORT: usize = 88;

/// What a limit is counted by: text, bytes, an integer, an address, or a tuple of those.
///
/// Keys are typed and delimited: `1` is not `"1"`, and `(1, 23)` is not `(12, 3)`. Text equals its bytes, and an
/// integer equals the same number in any width. An IPv6 address stands for its /64, since one client holds all of
/// it (pass `octets()` to count single addresses), and `::ffff:a.b.c.d` is `a.b.c.d`.
///
/// A type of your own hands over one of these:
///
/// ```
/// # use catraca_core::{Key, KeyRef};
/// struct Seat { account: u64, user: String }
///
/// impl Key for Seat {
///     fn with_key<R>(&self, then: impl FnOnce(KeyRef<'_>) -> R) -> R {
///         (self.account, &self.user).with_key(then)
///     }
/// }
/// ```
pub trait Key {
    /// Lends the encoded key to `then`.
    fn with_key<R>(&self, then: impl FnOnce(KeyRef<'_>) -> R) -> R;
}

/// A borrowed, encoded key. `Debug` hides its value, which may be a secret; `Display` shows it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyRef<'a> {
    kind: u8,
    bytes: &'a [u8],
}

impl<'a> KeyRef<'a> {
    /// The key's type. Two keys are the same when their kinds and their bytes are.
    #[inline]
    pub fn kind(&self) -> u8 {
        self.kind
    }

    /// The key's value.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The parts that the key was built from: itself, if there was only one.
    pub fn parts(&self) -> impl Iterator<Item = Self> + use<'a> {
        let first = if self.kind == PARTS { Self::split_part(self.bytes) } else { Some((*self, &[][..])) };
        core::iter::successors(first, |(_, rest)| Self::split_part(rest)).map(|(part, _)| part)
    }

    /// The first of several encoded parts, and the rest.
    #[inline]
    fn split_part(parts: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&[kind, short], rest) = parts.split_first_chunk()?;
        let (len, rest) = match short {
            LONG => rest.split_first_chunk().map(|(len, rest)| (u64::from_le_bytes(*len) as usize, rest))?,
            short => (short.into(), rest),
        };
        rest.split_at_checked(len).map(|(bytes, rest)| (Self { kind, bytes }, rest))
    }
}

impl<'a> From<&'a str> for KeyRef<'a> {
    fn from(text: &'a str) -> Self {
        Self { kind: BYTES, bytes: text.as_bytes() }
    }
}

impl fmt::Debug for KeyRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({} bytes)", self.bytes.len())
    }
}

impl fmt::Display for KeyRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = self.bytes.iter().rev().fold(0, |number: u128, byte| number << 8 | u128::from(*byte));
        match (self.kind, self.bytes.len()) {
            (UNSIGNED, _) => write!(f, "{number}"),
            (NEGATIVE, _) => write!(f, "-{number}"),
            (ADDRESS, 4) => write!(f, "{}", Ipv4Addr::from((number as u32).swap_bytes())),
            (ADDRESS, _) => write!(f, "{}/64", Ipv6Addr::from(number.swap_bytes())),
            (PARTS, _) => {
                let (mut rest, mut separator) = (self.bytes, "");
                f.write_str("(")?;
                while let Some((part, after)) = Self::split_part(rest) {
                    write!(f, "{separator}{part}")?;
                    (rest, separator) = (after, ", ");
                }
                f.write_str(")")
            }
            _ => write!(f, "{:?}", String::from_utf8_lossy(self.bytes)),
        }
    }
}

/// An owned key, built part by part. A key of one part is the same as that part alone.
///
/// It allocates only past `INLINE` bytes.
#[derive(Clone)]
pub struct KeyBuf<const INLINE: usize = 88> {
    /// Past `INLINE`, all the bytes are in `spilled`. A `SmallVec` takes several calls to add a few bytes.
    len: usize,
    inline: [u8; INLINE],
    spilled: Vec<u8>,
}

impl<const INLINE: usize> Default for KeyBuf<INLINE> {
    #[inline(always)]
    fn default() -> Self {
        Self { len: 0, inline: [0; INLINE], spilled: Vec::new() }
    }
}

impl KeyBuf {
    /// A key with no parts yet.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// An owned copy of `key`.
    #[inline]
    pub fn of(key: impl Key) -> Self {
        let mut owned = Self::new();
        owned.push(key);
        owned
    }
}

impl<const INLINE: usize> KeyBuf<INLINE> {
    /// Adds a part.
    #[inline(always)]
    pub fn push(&mut self, part: impl Key) {
        part.with_key(
            #[inline(always)]
            |KeyRef { kind, bytes }| match self.inline.get_mut(self.len..self.len + 2 + bytes.len()) {
                Some([tag, length, value @ ..]) if bytes.len() < LONG.into() => {
                    (*tag, *length) = (kind, bytes.len() as u8);
                    value.copy_from_slice(bytes);
                    self.len += 2 + bytes.len();
                }
                _ => self.push_long(kind, bytes),
            },
        );
    }

    #[cold]
    fn push_long(&mut self, kind: u8, bytes: &[u8]) {
        let short = u8::try_from(bytes.len()).unwrap_or(LONG);
        self.append(&[kind, short]);
        if short == LONG {
            self.append(&(bytes.len() as u64).to_le_bytes());
        }
        self.append(bytes);
    }

    fn append(&mut self, bytes: &[u8]) {
        match self.inline.get_mut(self.len..self.len + bytes.len()) {
            Some(room) => room.copy_from_slice(bytes),
            None => {
                self.spilled.extend_from_slice(self.inline.get(..self.len).unwrap_or_default());
                self.spilled.extend_from_slice(bytes);
            }
        }
        self.len += bytes.len();
    }

    #[inline(always)]
    fn encoded(&self) -> &[u8] {
        self.inline.get(..self.len).unwrap_or(&self.spilled)
    }

    /// Removes every part.
    #[inline]
    pub fn clear(&mut self) {
        self.len = 0;
        self.spilled.clear();
    }

    /// Borrows the key.
    #[inline(always)]
    pub fn as_key(&self) -> KeyRef<'_> {
        match KeyRef::split_part(self.encoded()) {
            Some((only, [])) => only,
            _ => KeyRef { kind: PARTS, bytes: self.encoded() },
        }
    }
}

impl<const INLINE: usize> PartialEq for KeyBuf<INLINE> {
    fn eq(&self, other: &Self) -> bool {
        self.encoded() == other.encoded()
    }
}

impl<const INLINE: usize> Eq for KeyBuf<INLINE> {}

impl<const INLINE: usize> Hash for KeyBuf<INLINE> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.encoded().hash(state);
    }
}

impl<const INLINE: usize> fmt::Debug for KeyBuf<INLINE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_key().fmt(f)
    }
}

/// Implements [`Key`] for each `[generics] Type`, with `$this` and `$then` in scope of the one body.
macro_rules! keys {
    ($([$($generics:tt)*] $type:ty),+ => |$this:ident, $then:ident| $body:expr) => {$(
        impl<$($generics)*> Key for $type {
            #[inline(always)]
            fn with_key<R>(&self, $then: impl FnOnce(KeyRef<'_>) -> R) -> R {
                let $this = self;
                $body
            }
        }
    )+};
}

keys!([] KeyRef<'_> => |key, then| then(*key));
keys!([const INLINE: usize] KeyBuf<INLINE> => |key, then| then(key.as_key()));
keys!([] str, [] String, [] [u8], [] Vec<u8>, [const N: usize] [u8; N]
    => |bytes, then| then(KeyRef { kind: BYTES, bytes: AsRef::<[u8]>::as_ref(bytes) }));
keys!([K: Key + ?Sized] &K, [K: Key + ?Sized] Box<K>, [K: Key + ?Sized] Rc<K>, [K: Key + ?Sized] Arc<K>,
    [K: Key + ToOwned + ?Sized] Cow<'_, K> => |pointer, then| K::with_key(pointer, then));
keys!([] u128 => |number, then| integer(UNSIGNED, *number, then));
keys!([] i128 => |number, then| integer(if *number < 0 { NEGATIVE } else { UNSIGNED }, number.unsigned_abs(), then));
keys!([] u8, [] u16, [] u32, [] u64, [] usize => |number, then| (*number as u128).with_key(then));
keys!([] i8, [] i16, [] i32, [] i64, [] isize => |number, then| (*number as i128).with_key(then));
keys!([] Ipv4Addr, [] Ipv6Addr => |address, then| IpAddr::from(*address).with_key(then));
keys!([] IpAddr => |address, then| match address.to_canonical() {
    IpAddr::V4(v4) => then(KeyRef { kind: ADDRESS, bytes: &v4.octets() }),
    IpAddr::V6(v6) => then(KeyRef { kind: ADDRESS, bytes: &v6.octets()[..8] }),
});

#[inline(always)]
fn integer<R>(kind: u8, magnitude: u128, then: impl FnOnce(KeyRef<'_>) -> R) -> R {
    let len = if magnitude > u64::MAX.into() { 16 } else { 8 };
    then(KeyRef { kind, bytes: &magnitude.to_le_bytes()[..len] })
}

macro_rules! tuple_keys {
    ($(($($part:ident $index:tt),+))+) => {$(
        keys!([$($part: Key),+] ($($part,)+) => |tuple, then| {
            // The large buffer is slow to clear, so only a key that needs it gets it.
            let (mut short, mut long);
            then(if 0 $(+ 2 + tuple.$index.with_key(|part| part.bytes.len()))+ <= SHORT {
                short = KeyBuf::<SHORT>::default();
                $(short.push(&tuple.$index);)+
                short.as_key()
            } else {
                long = KeyBuf::<2048>::default();
                $(long.push(&tuple.$index);)+
                long.as_key()
            })
        });
    )+};
}

tuple_keys!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
