//! A reliable-connected queue pair that sends and receives.

use super::completions::{Awaited, Completions};
use super::handles::{Domain, created, status};
use super::port::{Link, Port};
use crate::device::backend::Device;
use crate::model::{Context, Error, Result};
use crate::sys::signals;
use ibverbs_sys as ffi;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv6Addr};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

/// What the other end needs in order to connect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address {
    pub lid: u16,
    pub number: u32,
    pub sequence: u32,
    /// All zeros if the port uses no GID.
    pub gid: Ipv6Addr,
}

pub struct QueuePair<'a> {
    pub(super) qp: NonNull<ffi::ibv_qp>,
    completions: Completions,
    pub port: Port,
    pub address: Address,
    link: Link,
    domain: PhantomData<&'a Domain>,
}

impl<'a> QueuePair<'a> {
    /// A queue pair that can hold one send and `receives` receives.
    pub fn new(
        device: &'a dyn Device,
        link: &Link,
        receives: u32,
        near: Option<IpAddr>,
    ) -> Result<Self> {
        let name = &device.info().name;
        let domain = Domain::of(device)?;
        let port = Port::choose(&domain.context, name, link, near)?;
        let completions = Completions::new(&domain.context, receives + 1, link.events)?;
        // Debian 11's libibverbs takes this structure's padding for flags, so that must be zero too.
        let mut zeros = MaybeUninit::<ffi::ibv_qp_init_attr>::zeroed();
        // SAFETY: zeros are a valid value of each field.
        let wanted = unsafe { zeros.assume_init_mut() };
        (wanted.send_cq, wanted.recv_cq) = (completions.cq.as_ptr(), completions.cq.as_ptr());
        wanted.qp_type = ffi::ibv_qp_type::IBV_QPT_RC;
        wanted.cap = ffi::ibv_qp_cap {
            max_send_wr: 1,
            max_recv_wr: receives,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        // SAFETY: the domain is borrowed for 'a, and the completion queue is kept with the pair.
        let qp = created(unsafe { ffi::ibv_create_qp(domain.pd.0.as_ptr(), wanted) }).map_err(
            |cause| match cause.raw_os_error() {
                Some(libc::EOPNOTSUPP) => {
                    Error::unsupported(format!("{name} has no reliable-connected queue pairs"))
                }
                _ => Error::os(
                    format_args!("create a queue pair for {receives} receives"),
                    &cause,
                )
                .hint("try a smaller --rx-depth, and check ulimit -l"),
            },
        )?;
        let address = Address {
            lid: port.lid,
            // SAFETY: the pair has just been created.
            number: unsafe { qp.as_ref() }.qp_num,
            sequence: fastrand::u32(..1 << 24),
            gid: port.gid.map_or(Ipv6Addr::UNSPECIFIED, |(_, gid)| gid),
        };
        let pair = Self {
            qp,
            completions,
            port,
            address,
            link: link.clone(),
            domain: PhantomData,
        };
        use ffi::ibv_qp_attr_mask as Mask;
        let init = ffi::ibv_qp_attr {
            qp_state: ffi::ibv_qp_state::IBV_QPS_INIT,
            port_num: pair.port.number,
            ..Default::default()
        };
        pair.modify(
            init,
            Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS,
        )?;
        Ok(pair)
    }

    /// Two pairs on one device, connected to each other.
    pub fn loopback(device: &'a dyn Device, link: &Link, receives: u32) -> Result<[Self; 2]> {
        let ends = [
            Self::new(device, link, receives, None)?,
            Self::new(device, link, receives, None)?,
        ];
        ends[0].connect(&ends[1].address, ends[0].port.mtu)?;
        ends[1].connect(&ends[0].address, ends[0].port.mtu)?;
        Ok(ends)
    }

    pub(super) fn modify(
        &self,
        mut attributes: ffi::ibv_qp_attr,
        mask: ffi::ibv_qp_attr_mask,
    ) -> Result<()> {
        let mask = mask | ffi::ibv_qp_attr_mask::IBV_QP_STATE;
        // SAFETY: the pair is alive and the attributes are initialised.
        status(unsafe { ffi::ibv_modify_qp(self.qp.as_ptr(), &mut attributes, mask.0 as c_int) })
            .tried("connect the queue pair")
            .map_err(|error| {
                error.hint("check that --gid-idx names an address that reaches the peer")
            })
    }

    pub fn connect(&self, remote: &Address, mtu: u32) -> Result<()> {
        use ffi::ibv_qp_attr_mask as Mask;
        let mut route = ffi::ibv_ah_attr {
            dlid: remote.lid,
            sl: self.link.service_level,
            port_num: self.port.number,
            ..Default::default()
        };
        if !remote.gid.is_unspecified() {
            route.is_global = 1;
            route.grh.dgid = ffi::ibv_gid {
                raw: remote.gid.octets(),
            };
            route.grh.sgid_index = self.port.gid.map_or(0, |(index, _)| index);
            route.grh.hop_limit = 64;
        } else if self.port.needs_gid {
            return Err(Error::new("the peer sent no GID, and this port needs one")
                .hint("start ibv_rc_pingpong with -g INDEX"));
        }
        // The timers are ibv_rc_pingpong's: 0.64 ms after "receiver not ready", 67 ms for an answer.
        let attributes = ffi::ibv_qp_attr {
            qp_state: ffi::ibv_qp_state::IBV_QPS_RTR,
            path_mtu: mtu.ilog2() - 7,
            dest_qp_num: remote.number,
            rq_psn: remote.sequence,
            sq_psn: self.address.sequence,
            ah_attr: route,
            max_dest_rd_atomic: 1,
            max_rd_atomic: 1,
            min_rnr_timer: 12,
            timeout: 14,
            retry_cnt: 7,
            rnr_retry: 7,
            ..Default::default()
        };
        let receiving =
            Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
        self.modify(
            attributes,
            receiving | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER,
        )?;
        let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        self.modify(
            ffi::ibv_qp_attr {
                qp_state: ffi::ibv_qp_state::IBV_QPS_RTS,
                ..attributes
            },
            retries | Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC,
        )
    }

    /// Discards every work request. That can fail only if the device is gone, and then it no longer writes.
    pub(super) fn reset(&self) {
        let state = ffi::ibv_qp_attr {
            qp_state: ffi::ibv_qp_state::IBV_QPS_RESET,
            ..Default::default()
        };
        let _ = self.modify(state, ffi::ibv_qp_attr_mask(0));
    }

    /// Waits for messages of `length` bytes. `check_peer` can end the wait early.
    #[inline]
    pub fn wait(
        &self,
        wanted: Awaited,
        length: u64,
        check_peer: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let mut started = None;
        self.completions.wait(wanted, || {
            // The timeout grows by a second for each 4 MB, which is enough even for an emulated device.
            let limit = self.link.timeout + Duration::from_micros(length / 4);
            if started.get_or_insert_with(Instant::now).elapsed() > limit {
                return Err(Error::new(format!(
                    "no completion came in {:.1} s",
                    limit.as_secs_f64()
                ))
                .hint("the peer has stopped, or runs fewer iterations; --timeout allows longer"));
            }
            signals::checkpoint().and_then(|()| check_peer())
        })?;
        match self.completions.last_length.get() {
            received if wanted.receives > 0 && received != length => Err(Error::new(format!(
                "received {received} bytes, not {length}"
            ))
            .hint("the peer uses another size: give both ends the same -s")),
            _ => Ok(()),
        }
    }
}

impl Drop for QueuePair<'_> {
    fn drop(&mut self) {
        // SAFETY: the pair is alive; its completion queue, a field, is dropped after this.
        unsafe { ffi::ibv_destroy_qp(self.qp.as_ptr()) };
    }
}
