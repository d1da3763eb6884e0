//! Choosing the port and GID that traffic uses.

use super::handles::{Context, status};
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
        link_layer: *mut u8,
    ) -> c_int;
}

/// How queue pairs are set up. What is None is chosen.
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
    /// None on InfiniBand, unless one was asked for.
    pub gid: Option<(u8, Ipv6Addr)>,
    pub ethernet: bool,
    state: u32,
    gid_count: u32,
}

#[derive(Clone, Copy)]
struct GidEntry {
    index: u8,
    address: Ipv6Addr,
    /// RoCE v2.
    routable: bool,
}

impl GidEntry {
    /// The entry with the greatest merit is the likeliest to reach a peer that sees us as `near`.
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
    /// `near` is this host's address as the peer reached it, whose GID is the likeliest to work.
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
        if port.ethernet || link.gid_index.is_some() {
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

    fn gid_entry(&self, context: &Context, index: u8) -> Option<GidEntry> {
        let mut entry = ffi::ibv_gid_entry::default();
        let (port, size) = (self.number.into(), size_of_val(&entry));
        // SAFETY: the context is open and `entry` has the size that is passed.
        status(unsafe {
            ffi::_ibv_query_gid_ex(context.0.as_ptr(), port, index.into(), &mut entry, 0, size)
        })
        .ok()?;
        Some(GidEntry {
            index,
            // SAFETY: any bytes are a valid `raw`.
            address: unsafe { entry.gid.raw }.into(),
            routable: entry.gid_type == ffi::IBV_GID_TYPE_ROCE_V2,
        })
    }

    fn query(context: &Context, number: u8) -> Result<Self> {
        let mut port = Self {
            number,
            ..Self::default()
        };
        let (mut mtu, mut max_message, mut link_layer) = (0, 0, 0);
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
                &mut link_layer,
            )
        })
        .tried("query the port")?;
        port.mtu = 128 << mtu.min(5);
        // A length of 2^31 is legal, but some drivers hold it in a signed integer.
        port.max_message = u64::from(max_message).clamp(1, crate::model::units::GIB);
        port.ethernet = u32::from(link_layer) == ffi::IBV_LINK_LAYER_ETHERNET;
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
            .filter_map(|index| self.gid_entry(context, index))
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
