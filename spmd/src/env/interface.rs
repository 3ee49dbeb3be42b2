//! The value of `SPMD_INTERFACE`.

use std::fmt;
use std::net::IpAddr;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Interface {
    Name(String),
    /// An address, and how many of its leading bits count.
    Network(IpAddr, u32),
}

impl Interface {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let expected = "one interface's name or one network, such as ib0 or 10.1.0.0/16";
        let Some((address, bits)) = text.split_once('/') else {
            let is_name = !text.contains([',', '*', '^', '=']) && text.parse::<IpAddr>().is_err();
            return if is_name { Ok(Self::Name(text.into())) } else { Err(expected) };
        };
        match (address.trim().parse(), bits.trim().parse()) {
            (Ok(address @ IpAddr::V4(_)), Ok(bits @ 0..=32))
            | (Ok(address @ IpAddr::V6(_)), Ok(bits @ 0..=128)) => Ok(Self::Network(address, bits)),
            _ => Err(expected),
        }
    }

    /// Whether this means that address of the interface with that name.
    pub(crate) fn matches(&self, name: &str, ip: IpAddr) -> bool {
        match (self, ip) {
            (Self::Name(wanted), _) => name.to_lowercase() == *wanted,
            (&Self::Network(IpAddr::V4(network), bits), IpAddr::V4(ip)) => {
                (network.to_bits() ^ ip.to_bits()).leading_zeros() >= bits
            }
            (&Self::Network(IpAddr::V6(network), bits), IpAddr::V6(ip)) => {
                (network.to_bits() ^ ip.to_bits()).leading_zeros() >= bits
            }
            (Self::Network(..), _) => false,
        }
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Network(address, bits) => write!(f, "{address}/{bits}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_or_a_network_picks_addresses() {
        let cases = [
            ("enp1s0", "10.1.2.3", true),
            ("enp1s", "10.1.2.3", false),
            ("10.1.0.0/16", "10.1.255.3", true),
            ("10.1.9.9/16", "10.1.2.3", true),
            ("10.1.0.0/17", "10.1.128.3", false),
            ("0.0.0.0/0", "10.1.2.3", true),
            ("0.0.0.0/0", "fd00::1", false),
            ("fd00:1::/32", "fd00:1:ffff::1", true),
            ("fd00:1::/32", "fd00:2::1", false),
        ];
        for (typed, ip, expected) in cases {
            let interface = Interface::parse(typed).unwrap();
            assert_eq!(interface.matches("enP1s0", ip.parse().unwrap()), expected, "{typed} {ip}");
        }
        for typed in ["10.1.0.0", "10.1/16", "10.1.0.0/33", "::/129", "ib0/", "ib0,ib1", "^lo"] {
            assert!(Interface::parse(typed).is_err(), "{typed}");
        }
    }
}
