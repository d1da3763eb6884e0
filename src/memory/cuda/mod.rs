//! NVIDIA's driver, which both GPU memory and the `cuda` device use. It is loaded when first needed.

mod driver;
mod module;
mod status;

pub use module::{DMABUF_NEEDS, PEER_MEMORY_FIX, driver_version, has_peer_memory, is_open_module};
pub use status::Status;

use super::Extent;
use crate::model::{Error, Result, units};
use crate::sys::pci;
use driver::Driver;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt;
use std::os::fd::{FromRawFd, OwnedFd};

/// The GPUs that this process can see. It is an error if there is none.
pub fn count() -> Result<u16> {
    let (driver, mut count) = (Driver::get()?, 0);
    // SAFETY: the output is ours to fill.
    unsafe { driver.cuDeviceGetCount(&mut count) }
        .map_err(|status| status.error("count the GPUs"))?;
    u16::try_from(count)
        .ok()
        .filter(|&count| count > 0)
        .ok_or_else(|| Status::NO_DEVICE.error("find a GPU"))
}

/// Whether the host has the driver's library at all.
pub fn is_installed() -> bool {
    driver::library().is_ok()
}

/// Values of `CUdevice_attribute`.
#[derive(Clone, Copy)]
pub enum Attribute {
    HostRegister = 99,
    UsesHostPageTables = 100,
    GpuDirect = 116,
    Dmabuf = 124,
}

#[derive(Clone, Copy)]
pub struct Gpu {
    pub number: u16,
    handle: c_int,
    driver: &'static Driver,
}

impl Gpu {
    pub fn numbered(number: u16) -> Result<Self> {
        let (count, driver, mut handle) = (count()?, Driver::get()?, 0);
        if number >= count {
            return Err(Error::new(format!("there is no GPU {number}"))
                .hint(format!("this process sees {count}, numbered from 0; CUDA_VISIBLE_DEVICES may hide others")));
        }
        // SAFETY: the output is ours to fill.
        unsafe { driver.cuDeviceGet(&mut handle, number.into()) }
            .map_err(|status| status.error("find the GPU"))?;
        Ok(Self {
            number,
            handle,
            driver,
        })
    }

    /// A driver that is older than the attribute does not have the feature.
    pub fn has(self, attribute: Attribute) -> bool {
        let mut value = 0;
        // SAFETY: the output is ours to fill.
        let asked = unsafe {
            self.driver
                .cuDeviceGetAttribute(&mut value, attribute as c_int, self.handle)
        };
        asked.is_ok() && value != 0
    }

    pub fn model(self) -> Option<String> {
        // SAFETY: the driver writes no more than the length given.
        text(|start, length| unsafe { self.driver.cuDeviceGetName(start, length, self.handle) })
    }

    pub fn pci_address(self) -> Option<String> {
        // SAFETY: the driver writes no more than the length given.
        let address = text(|start, length| unsafe {
            self.driver.cuDeviceGetPCIBusId(start, length, self.handle)
        });
        address.map(|address| address.to_lowercase())
    }

    pub fn pci(self) -> Option<pci::Function> {
        self.pci_address()
            .map(|address| pci::Function::at(&address))
    }

    /// The size of BAR1, through which other devices see the GPU's memory. A 64-bit BAR0 takes two registers.
    pub fn bar1_bytes(self) -> Option<u64> {
        let function = self.pci()?;
        function.bar_bytes(1).or_else(|| function.bar_bytes(2))
    }

    pub fn memory_bytes(self) -> Option<u64> {
        let mut bytes = 0;
        // SAFETY: the output is ours to fill.
        unsafe { self.driver.cuDeviceTotalMem_v2(&mut bytes, self.handle) }.ok()?;
        Some(bytes as u64)
    }

    /// The process's primary context, which is made if nothing else holds it.
    pub fn retain(self) -> Result<Context> {
        let mut handle = std::ptr::null_mut();
        // SAFETY: the output is ours to fill.
        unsafe {
            self.driver
                .cuDevicePrimaryCtxRetain(&mut handle, self.handle)
        }
        .map_err(|status| status.error(format_args!("make a context on {self}")))?;
        Ok(Context { gpu: self, handle })
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "GPU {}", self.number)?;
        self.model()
            .iter()
            .try_for_each(|model| write!(f, " ({model})"))
    }
}

fn text(fill: impl FnOnce(*mut c_char, c_int) -> Result<(), Status>) -> Option<String> {
    let mut bytes = [0u8; 256];
    fill(bytes.as_mut_ptr().cast(), 255).ok()?;
    Some(
        CStr::from_bytes_until_nul(&bytes)
            .ok()?
            .to_string_lossy()
            .into(),
    )
}

/// A CUDA context. The timed calls do not make it current, so their thread must do that first.
pub struct Context {
    pub gpu: Gpu,
    handle: *mut c_void,
}

// SAFETY: any thread may make a context current, use it and release it.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// Makes the context current on the calling thread.
    pub fn make_current(&self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { self.gpu.driver.cuCtxSetCurrent(self.handle) }
            .map_err(|status| status.error("use the GPU's context"))
    }

    #[inline(always)]
    pub fn register(&self, extent: Extent) -> Result<(), Status> {
        // SAFETY: the driver checks the range, and no GPU work is ever given it.
        unsafe {
            self.gpu.driver.cuMemHostRegister_v2(
                extent.address as *mut _,
                extent.length as usize,
                0,
            )
        }
    }

    #[inline(always)]
    pub fn unregister(&self, address: u64) -> Result<(), Status> {
        // SAFETY: the driver checks the address.
        unsafe { self.gpu.driver.cuMemHostUnregister(address as *mut _) }
    }

    #[inline(always)]
    pub(super) fn export(&self, pages: Extent) -> Result<OwnedFd, Status> {
        const DMA_BUF_FD: c_int = 1;
        let mut file: c_int = -1;
        // SAFETY: the driver checks the range. For this type of handle it writes a new descriptor.
        unsafe {
            self.gpu.driver.cuMemGetHandleForAddressRange(
                (&raw mut file).cast(),
                pages.address,
                pages.length as usize,
                DMA_BUF_FD,
                0,
            )?;
            Ok(OwnedFd::from_raw_fd(file))
        }
    }

    pub(super) fn allocate(&self, length: u64) -> Result<u64> {
        self.make_current()?;
        let mut address = 0;
        // SAFETY: the output is ours to fill.
        unsafe { self.gpu.driver.cuMemAlloc_v2(&mut address, length as usize) }.map_err(
            |status| {
                status.error(format_args!(
                    "allocate {} on {}",
                    units::size(length),
                    self.gpu
                ))
            },
        )?;
        Ok(address)
    }

    pub(super) fn free(&self, address: u64) {
        let _ = self.make_current();
        // SAFETY: the driver checks the address, and the CPU has no reference into it.
        let _ = unsafe { self.gpu.driver.cuMemFree_v2(address) };
    }

    pub(super) fn is_device_memory(&self, address: u64) -> Result<bool> {
        const MEMORY_TYPE: c_int = 2;
        const DEVICE: u32 = 2;
        let mut kind: u32 = 0;
        // SAFETY: for this attribute the driver writes 32 bits.
        unsafe {
            self.gpu
                .driver
                .cuPointerGetAttribute((&raw mut kind).cast(), MEMORY_TYPE, address)
        }
        .map_err(|status| status.error("ask where the buffer is"))?;
        Ok(kind == DEVICE)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained once.
        let _ = unsafe {
            self.gpu
                .driver
                .cuDevicePrimaryCtxRelease_v2(self.gpu.handle)
        };
    }
}
