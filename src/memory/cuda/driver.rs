//! The functions of libcuda that mrbench calls. Building needs no CUDA toolkit.

use super::status::Status;
use crate::model::{Error, Result};
use libloading::Library;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

/// A function that an old driver lacks returns `NOT_SUPPORTED`.
macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct Driver {
            $($name: Option<unsafe extern "C" fn($($type),*) -> c_int>,)*
        }

        #[allow(non_snake_case)]
        impl Driver {
            fn find_in(library: &'static Library) -> Self {
                // SAFETY: the types are those of cuda.h, and the library is never unloaded.
                unsafe {
                    Self {
                        $($name: library.get(stringify!($name).as_bytes()).ok().map(|found| *found),)*
                    }
                }
            }

            $(#[inline(always)]
            pub unsafe fn $name(&self, $($argument: $type),*) -> Result<(), Status> {
                let function = self.$name.ok_or(Status::NOT_SUPPORTED)?;
                // SAFETY: the caller vouches for the arguments.
                Status::check(unsafe { function($($argument),*) })
            })*
        }
    };
}

functions! {
    cuInit(flags: c_uint);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut c_int, number: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int);
    cuDeviceGetName(text: *mut c_char, length: c_int, device: c_int);
    cuDeviceGetPCIBusId(text: *mut c_char, length: c_int, device: c_int);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int);
    cuDevicePrimaryCtxRetain(context: *mut *mut c_void, device: c_int);
    cuDevicePrimaryCtxRelease_v2(device: c_int);
    cuCtxSetCurrent(context: *mut c_void);
    cuMemHostRegister_v2(start: *mut c_void, length: usize, flags: c_uint);
    cuMemHostUnregister(start: *mut c_void);
    cuMemAlloc_v2(address: *mut u64, length: usize);
    cuMemFree_v2(address: u64);
    cuPointerGetAttribute(value: *mut c_void, attribute: c_int, address: u64);
    cuMemGetHandleForAddressRange(handle: *mut c_void, address: u64, length: usize, kind: c_int, flags: u64);
}

pub fn library() -> Result<&'static Library> {
    static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| {
        // SAFETY: this runs the library's initialisers, as linking against it would.
        unsafe { Library::new("libcuda.so.1") }.map_err(|cause| {
            Error::new(format!("cannot load the CUDA driver: {cause}"))
                .hint("install NVIDIA's driver, or give the container its GPUs (--gpus all)")
        })
    });
    LIBRARY.as_ref().map_err(Error::clone)
}

impl Driver {
    /// The driver, loaded and initialised.
    pub fn get() -> Result<&'static Self> {
        static DRIVER: LazyLock<Result<Driver>> = LazyLock::new(|| {
            let driver = Driver::find_in(library()?);
            // SAFETY: it takes no pointer.
            unsafe { driver.cuInit(0) }.map_err(|status| status.error("start the CUDA driver"))?;
            Ok(driver)
        });
        DRIVER.as_ref().map_err(Error::clone)
    }
}
