//! Choosing the port and GID that traffic uses.

use super::handles::{Context, status};
use super::sysfs;
use crate::model::units::GIB;
use crate::model::{Context as _, Error, Result};
use ibverbs_sys as ffi;
use serde::{Deserialize, Serialize};
use std::ffi::c_int;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

unsafe extern "C" {
    fn mrbench_query_port(
        context: *mut ffi::ibv_context,
        port: u8,
        state: *mut u32,
        mtu: *mut u32,
        max_message: *mut u32,
        gids: *mut u32,
        lid: *mut u16,
        needs_gid: *mut bool,
    ) -> c_int;
}

/// How queue pairs are set up. mrbench chooses the values that are `None`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    pub port: Option<u8>,
    pub gid_index: Option<u8>,
    /// In bytes.
    pub mtu: Option<u32>,
    pub service_level: u8,
    /// Sleep on completion events in place of polling.
    pub events: bool,
    pub timeout: Duration,
}

#[derive(Clone, Default)]
pub struct Port {
    pub number: u8,
    pub lid: u16,
    /// In bytes.
    pub mtu: u32,
    pub max_message: u64,
    /// None unless it is needed or was asked for.
    pub gid: Option<(u8, Ipv6Addr)>,
    /// True on RoCE, and on InfiniBand ports that require a global route header, as virtual functions do.
    pub needs_gid: bool,
    state: u32,
    gid_count: u32,
}

#[derive(Clone, Copy)]
struct GidEntry {
    index: u8,
    address: Ipv6Addr,
    /// True for RoCE v2.
    routable: bool,
}

impl GidEntry {
    /// Ranks a GID entry. The highest is the likeliest to reach a peer that knows this host by the address `near`.
    fn merit(&self, near: Option<IpAddr>) -> impl Ord + use<> {
        let is_near = near.map(|ip| ip.to_canonical()) == Some(self.address.to_canonical());
        let is_ipv4 = self.address.to_ipv4_mapped().is_some();
        let is_global = !self.address.is_unicast_link_local();
        (
            self.routable,
            is_near,
            is_ipv4,
            is_global,
            std::cmp::Reverse(self.index),
        )
    }
}

impl Port {
    /// `near` is the address at which the peer reached this host. The GID for that address is preferred.
    pub(super) fn choose(
        context: &Context,
        device: &str,
        link: &Link,
        near: Option<IpAddr>,
    ) -> Result<Self> {
        let count = context.attributes()?.phys_port_cnt;
        let numbers = match link.port {
            Some(number) if (1..=count).contains(&number) => number..=number,
            Some(number) => {
                return Err(Error::new(format!("{device} has no port {number}"))
                    .hint(format!("choose --ib-port from 1 to {count}")));
            }
            None => 1..=count,
        };
        let ports: Vec<_> = numbers
            .map(|number| Self::query(context, number))
            .collect::<Result<_>>()?;
        let Some(mut port) = ports
            .iter()
            .find(|port| port.state == ffi::ibv_port_state::IBV_PORT_ACTIVE)
            .cloned()
        else {
            let states: Vec<_> = ports
                .iter()
                .map(|port| format!("port {} of {device} is {}", port.number, port.state_name()))
                .collect();
            return Err(Error::new(states.join(", ")).hint(
                "traffic needs an active port: check the cable, `ip link` for RoCE, or the subnet manager",
            ));
        };
        if let Some(mtu) = link.mtu {
            if mtu > port.mtu {
                return Err(Error::new(format!(
                    "the MTU of {device} is {}, less than {mtu}",
                    port.mtu
                ))
                .hint("give both ends a smaller --mtu"));
            }
            port.mtu = mtu;
        }
        if port.needs_gid || link.gid_index.is_some() {
            port.gid = Some(port.choose_gid(context, device, link.gid_index, near)?);
        }
        Ok(port)
    }

    fn state_name(&self) -> &'static str {
        let names = ["in no state", "down", "initializing", "armed"];
        names
            .get(self.state as usize)
            .copied()
            .unwrap_or("not active")
    }

    /// Returns `None` for an unused entry.
    fn gid_entry(&self, context: &Context, device: &str, index: u8) -> Option<GidEntry> {
        let mut gid = ffi::ibv_gid::default();
        // SAFETY: the context is open, `gid` is ours to fill, and any bytes are a valid `raw`.
        let address = Ipv6Addr::from(unsafe {
            status(ffi::ibv_query_gid(
                context.0.as_ptr(),
                self.number,
                index.into(),
                &mut gid,
            ))
            .ok()?;
            gid.raw
        });
        // An unused InfiniBand entry has the subnet's prefix and no GUID.
        let has_guid = address.octets()[8..] != [0; 8];
        has_guid.then(|| GidEntry {
            index,
            address,
            routable: sysfs::is_roce_v2(device, self.number, index),
        })
    }

    fn query(context: &Context, number: u8) -> Result<Self> {
        let mut port = Self {
            number,
            ..Self::default()
        };
        let (mut mtu, mut max_message) = (0, 0);
        // SAFETY: the context is open and every output is ours to fill.
        status(unsafe {
            mrbench_query_port(
                context.0.as_ptr(),
                number,
                &mut port.state,
                &mut mtu,
                &mut max_message,
                &mut port.gid_count,
                &mut port.lid,
                &mut port.needs_gid,
            )
        })
        .tried("query the port")?;
        port.mtu = 128 << mtu.min(5);
        port.max_message = match u64::from(max_message) {
            // mana states no limit.
            0 => GIB,
            // A length of 2^31 is legal, but some drivers hold it in a signed integer.
            stated => stated.min(GIB),
        };
        Ok(port)
    }

    fn choose_gid(
        &self,
        context: &Context,
        device: &str,
        wanted: Option<u8>,
        near: Option<IpAddr>,
    ) -> Result<(u8, Ipv6Addr)> {
        let indices = (0..=255).take(self.gid_count as usize);
        let table: Vec<_> = indices
            .filter_map(|index| self.gid_entry(context, device, index))
            .collect();
        let allowed = table
            .iter()
            .filter(|entry| wanted.is_none_or(|wanted| wanted == entry.index));
        if let Some(best) = allowed.max_by_key(|entry| entry.merit(near)) {
            return Ok((best.index, best.address));
        }
        let known: Vec<_> = table
            .iter()
            .map(|entry| format!("{} ({})", entry.index, entry.address))
            .collect();
        let error = Error::new(format!("port {} of {device} has no such GID", self.number));
        Err(error.hint(if known.is_empty() {
            "give its network interface an address".into()
        } else {
            format!("choose --gid-idx from: {}", known.join(", "))
        }))
    }
}
