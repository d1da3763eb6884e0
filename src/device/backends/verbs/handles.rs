//! Owners of libibverbs's handles: the device list, a context and a protection domain.

use crate::device::backend::Device;
use crate::model::{Context as _, Error, Result};
use ibverbs_sys as ffi;
use std::ffi::{CStr, c_int};
use std::io;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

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

/// A device that is listed but not open. The ibverbs crate hides the pointer that opening
/// needs, so this holds a list of its own.
pub struct Listed {
    list: NonNull<*mut ffi::ibv_device>,
    device: *mut ffi::ibv_device,
}

impl Listed {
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

impl Drop for Listed {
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

    pub(super) fn transport(&self) -> ffi::ibv_transport_type {
        // SAFETY: an open context keeps its device alive.
        unsafe { (*self.0.as_ref().device).transport_type }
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
    /// The domain of a verbs device. For any other device, the error is `Unsupported`.
    pub fn of(device: &dyn Device) -> Result<&Self> {
        device
            .protection_domain()
            .ok_or_else(|| device.info().no_queue_pairs())
    }

    pub fn dealloc(self) -> io::Result<Context> {
        // SAFETY: nothing borrows the domain any more, and `ManuallyDrop` makes this its only freeing.
        status(unsafe { ffi::ibv_dealloc_pd(ManuallyDrop::new(self.pd).0.as_ptr()) })
            .map(|()| self.context)
    }
}
