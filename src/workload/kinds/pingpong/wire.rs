//! The address message of `ibv_rc_pingpong`: `LLLL:QQQQQQ:PPPPPP:` and 32 digits of GID, then NUL.
//!
//! That program writes lower-case digits and reads either case. So mrbench starts its sequence
//! number with a capital, which is harmless to the original, and tells another mrbench who it is
//! and what MTU it can use.

use crate::device::verbs::Address;

pub const LENGTH: usize = 52;
pub const DONE: &[u8; 5] = b"done\0";

/// The MTU that `ibv_rc_pingpong` uses unless it is told otherwise.
pub const THEIR_MTU: u32 = 1024;

/// A sequence number whose first digit is a letter: A for an MTU of 256, up to E for 4096.
pub fn marked(sequence: u32, mtu: u32) -> u32 {
    (2 + mtu.ilog2()) << 20 | sequence & 0xf_ffff
}

pub fn encode(address: &Address) -> Vec<u8> {
    let Address {
        lid,
        number,
        sequence,
        gid,
    } = address;
    format!(
        "{lid:04x}:{number:06x}:{sequence:06X}:{:032x}\0",
        gid.to_bits()
    )
    .into()
}

/// Returns the peer's address and, if the peer is an mrbench, the MTU that it offers.
pub fn decode(message: &[u8; LENGTH]) -> Option<(Address, Option<u32>)> {
    let text = std::str::from_utf8(message).ok()?.strip_suffix('\0')?;
    let fields: [&str; 4] = text.split(':').collect::<Vec<_>>().try_into().ok()?;
    if fields.map(str::len) != [4, 6, 6, 32]
        || !fields.concat().bytes().all(|byte| byte.is_ascii_hexdigit())
    {
        return None;
    }
    let [lid, number, sequence, gid] =
        fields.map(|field| u128::from_str_radix(field, 16).unwrap_or(0));
    let address = Address {
        lid: lid as u16,
        number: number as u32,
        sequence: sequence as u32,
        gid: gid.into(),
    };
    Some((
        address,
        fields[2]
            .starts_with(|c| ('A'..='E').contains(&c))
            .then(|| 1 << ((address.sequence >> 20) - 2)),
    ))
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn addresses_survive_and_damage_is_refused(lid: u16, number in 0..1u32 << 24, sequence in 0..1u32 << 24, gid: u128, at in 0..LENGTH) {
        let address = Address { lid, number, sequence: marked(sequence, 256 << (at % 5)), gid: gid.into() };
        let mut message: [u8; LENGTH] = encode(&address).try_into().unwrap();
        assert_eq!(decode(&message), Some((address, Some(256 << (at % 5)))));
        message.make_ascii_lowercase();
        assert_eq!(decode(&message), Some((address, None)));
        message[at] = b'+';
        assert_eq!(decode(&message), None);
    }
}
