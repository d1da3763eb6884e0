//! A verbs device: its context, protection domain and memory regions.

use super::info::{Info, Odp};
use super::{Access, Extent};
use crate::error::{Context as _, Error, Result};
use crate::host::files;
use crate::mode::Mode;
use crate::results::DeviceKind;
use crate::units::GIB;
use ibverbs_sys as ffi;
use std::ffi::{CStr, c_int};
use std::io;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

unsafe extern "C" {
    fn mrbench_query_odp(context: *mut ffi::ibv_context, general: *mut u64, rc: *mut u32) -> c_int;
    fn mrbench_prefetch(mr: *mut ffi::ibv_mr, address: u64, length: u32) -> c_int;
}

/// The verbs devices, in libibverbs's order. A kernel without RDMA has none.
pub fn names() -> Vec<String> {
    let Ok(list) = ibverbs::devices() else {
        return Vec::new();
    };
    list.iter()
        .filter_map(|device| Some(device.name()?.to_string_lossy().into_owned()))
        .collect()
}

/// The kernel's index of the device, if it is there; -1 on kernels that keep none.
pub fn index(name: &str) -> Option<i32> {
    let list = ibverbs::devices().ok()?;
    let device = list.iter().find(|device| {
        device
            .name()
            .is_some_and(|own| own.to_bytes() == name.as_bytes())
    })?;
    Some(device.index().unwrap_or(-1))
}

pub fn fork_safety() -> &'static str {
    // SAFETY: takes no arguments and only reads library and kernel state.
    match unsafe { ffi::ibv_is_fork_initialized() } {
        ffi::IBV_FORK_ENABLED => "enabled",
        ffi::IBV_FORK_UNNEEDED => "unneeded",
        _ => "disabled",
    }
}

/// For verbs that return NULL and set errno.
#[inline(always)]
pub(super) fn created<T>(pointer: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(pointer).ok_or_else(io::Error::last_os_error)
}

/// For verbs that return the errno itself. A few providers return -1 and set errno instead.
#[inline(always)]
pub(super) fn status(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        errno => Err(io::Error::from_raw_os_error(errno.abs())),
    }
}

/// A device that has been found but not opened. The ibverbs crate hides the pointer that opening
/// needs, so this holds a list of its own.
pub struct Found {
    list: NonNull<*mut ffi::ibv_device>,
    device: *mut ffi::ibv_device,
}

impl Found {
    pub fn by_name(name: &str) -> Result<Self> {
        Self::search(name).ok_or_else(|| Error::new(format!("{name} has disappeared")))
    }

    fn search(name: &str) -> Option<Self> {
        let mut count = 0;
        // SAFETY: the list holds `count` devices, whose names live until it is freed, in `drop`.
        unsafe {
            let list = NonNull::new(ffi::ibv_get_device_list(&mut count))?;
            let mut found = Self {
                list,
                device: std::ptr::null_mut(),
            };
            found.device = *std::slice::from_raw_parts(list.as_ptr(), count as usize)
                .iter()
                .find(|&&device| {
                    CStr::from_ptr(ffi::ibv_get_device_name(device)).to_bytes() == name.as_bytes()
                })?;
            Some(found)
        }
    }

    pub fn open(&self) -> io::Result<Context> {
        // SAFETY: the device is in our live list; an open context outlasts the list.
        created(unsafe { ffi::ibv_open_device(self.device) }).map(Context)
    }
}

impl Drop for Found {
    fn drop(&mut self) {
        // SAFETY: the list came from ibv_get_device_list and is freed once.
        unsafe { ffi::ibv_free_device_list(self.list.as_ptr()) }
    }
}

pub struct Context(pub(super) NonNull<ffi::ibv_context>);

impl Context {
    pub(super) fn attributes(&self) -> Result<ffi::ibv_device_attr> {
        let mut attr = ffi::ibv_device_attr::default();
        // SAFETY: the context is open and `attr` is ours to fill.
        status(unsafe { ffi::ibv_query_device(self.0.as_ptr(), &mut attr) })
            .tried("query the device")?;
        Ok(attr)
    }

    pub fn info(&self, name: &str) -> Result<Info> {
        let attr = self.attributes()?;
        let mut odp = Odp::default();
        // SAFETY: the context is open and both outputs are ours to fill.
        status(unsafe { mrbench_query_odp(self.0.as_ptr(), &mut odp.general, &mut odp.rc) })
            .tried("query the device's ODP capabilities")?;
        let firmware = attr
            .fw_ver
            .iter()
            .take_while(|&&c| c != 0)
            .map(|&c| char::from(c.to_ne_bytes()[0]));
        // Soft-RoCE is known by its `parent` file and siw by its description, whatever their names.
        let sysfs = std::path::Path::new("/sys/class/infiniband").join(name);
        let description = files::text(sysfs.join("node_desc")).unwrap_or_default();
        let software = match description.as_str() {
            "Software iWARP stack" => Some("siw"),
            _ if description == "rxe"
                || (attr.vendor_id == 0xff_ffff && sysfs.join("parent").exists()) =>
            {
                Some("rdma_rxe")
            }
            _ => None,
        };
        let driver = || {
            std::fs::read_link(sysfs.join("device/driver"))
                .ok()
                .map(|link| files::name(&link))
        };
        Ok(Info {
            name: name.into(),
            kind: if software.is_some() {
                DeviceKind::Software
            } else {
                DeviceKind::Nic
            },
            driver: software.map(String::from).or_else(driver),
            firmware: Some(firmware.collect()),
            max_mr_size: Some(attr.max_mr_size).filter(|&max| max != 0 && max != u64::MAX),
            max_mr: u64::try_from(attr.max_mr).ok().filter(|&max| max != 0),
            odp,
        })
    }

    pub fn close(self) -> io::Result<()> {
        // SAFETY: the context is open, and `ManuallyDrop` makes this its only closing.
        status(unsafe { ffi::ibv_close_device(ManuallyDrop::new(self).0.as_ptr()) })
    }

    pub fn alloc_pd(self) -> io::Result<Domain> {
        // SAFETY: the context is open.
        let pd = created(unsafe { ffi::ibv_alloc_pd(self.0.as_ptr()) })?;
        Ok(Domain {
            pd: Pd(pd),
            context: self,
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: whatever was made from the context borrowed or owned it, and is gone.
        unsafe { ffi::ibv_close_device(self.0.as_ptr()) };
    }
}

pub(super) struct Pd(pub NonNull<ffi::ibv_pd>);

impl Drop for Pd {
    fn drop(&mut self) {
        // SAFETY: regions and queue pairs borrow the domain, so they are gone.
        unsafe { ffi::ibv_dealloc_pd(self.0.as_ptr()) };
    }
}

/// A protection domain with the context that it lives in. The fields drop in this order.
pub struct Domain {
    pub(super) pd: Pd,
    pub(super) context: Context,
}

// SAFETY: libibverbs allows any thread to use a context and a protection domain at any time.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

impl Domain {
    pub fn dealloc(self) -> io::Result<Context> {
        // SAFETY: nothing borrows the domain any more, and `ManuallyDrop` makes this its only freeing.
        status(unsafe { ffi::ibv_dealloc_pd(ManuallyDrop::new(self.pd).0.as_ptr()) })
            .map(|()| self.context)
    }

    pub fn open(name: &str) -> Result<Self> {
        let context = Found::by_name(name)?.open().map_err(|cause| {
            Error::os(format_args!("open {name}"), &cause)
                .hint("this user needs read and write access to /dev/infiniband/uverbs*")
        })?;
        context.alloc_pd().tried("allocate a protection domain")
    }
}

/// The arguments of one `ibv_reg_mr`, worked out ahead of the timed call.
pub struct Call<'a> {
    pd: NonNull<ffi::ibv_pd>,
    address: usize,
    length: usize,
    flags: c_int,
    domain: std::marker::PhantomData<&'a Domain>,
}

impl<'a> Call<'a> {
    pub fn new(domain: &'a Domain, extent: Extent<'a>, mode: Mode, access: &[Access]) -> Self {
        use ffi::ibv_access_flags as Flags;
        let mut flags = Flags::IBV_ACCESS_LOCAL_WRITE;
        for right in access {
            flags |= match right {
                Access::LocalWrite => Flags::IBV_ACCESS_LOCAL_WRITE,
                Access::RemoteRead => Flags::IBV_ACCESS_REMOTE_READ,
                Access::RemoteWrite => Flags::IBV_ACCESS_REMOTE_WRITE,
                Access::RemoteAtomic => Flags::IBV_ACCESS_REMOTE_ATOMIC,
                Access::RelaxedOrdering => Flags::IBV_ACCESS_RELAXED_ORDERING,
            };
        }
        if mode.on_demand() {
            flags |= Flags::IBV_ACCESS_ON_DEMAND;
        }
        let (address, length) = match mode {
            Mode::OdpImplicit => (0, usize::MAX),
            _ => (extent.address(), extent.length() as usize),
        };
        Self {
            pd: domain.pd.0,
            address,
            length,
            flags: flags.0 as c_int,
            domain: Default::default(),
        }
    }

    #[inline(always)]
    pub fn register(&self) -> io::Result<Mr> {
        // SAFETY: the domain is borrowed, and the kernel checks the range.
        created(unsafe {
            ffi::ibv_reg_mr(
                self.pd.as_ptr(),
                self.address as *mut _,
                self.length,
                self.flags,
            )
        })
        .map(Mr)
    }
}

/// Lives only inside a [`super::Region`], whose lifetime keeps the domain and the memory alive.
pub struct Mr(pub(super) NonNull<ffi::ibv_mr>);

impl Mr {
    #[inline(always)]
    pub fn deregister(self) -> io::Result<()> {
        // SAFETY: the region is registered, and `ManuallyDrop` makes this its only deregistration.
        status(unsafe { ffi::ibv_dereg_mr(ManuallyDrop::new(self).0.as_ptr()) })
    }

    /// Faults `extent` in for writing and waits for that. An SGE's length has only 32 bits.
    pub fn prefetch(&self, extent: Extent) -> io::Result<()> {
        extent.pieces(GIB).try_for_each(|piece| {
            // SAFETY: the region is registered, and the kernel checks the range against it.
            status(unsafe {
                mrbench_prefetch(
                    self.0.as_ptr(),
                    piece.address() as u64,
                    piece.length() as u32,
                )
            })
        })
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        // SAFETY: the region is registered: `deregister` does not get here.
        unsafe { ffi::ibv_dereg_mr(self.0.as_ptr()) };
    }
}
