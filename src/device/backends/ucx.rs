//! UCX's `ucp_mem_map`, on one verbs device. Building needs no UCX.

use super::layer::{Description, Library, function, with_variables};
use super::verbs::Verbs;
use crate::device::backend::Backend;
use crate::memory::Extent;
use crate::model::{Error, Result};
use std::ffi::{CStr, c_char, c_uint, c_void};
use std::io;
use std::ptr::{null, null_mut};

const FILE: &str = "libucp.so.0";

/// `ucs_status_t`, which is one byte.
type Status = i8;
type Pointer = *mut c_void;

/// The start of `ucp_params_t`. UCX reads only the fields that the mask names.
#[repr(C)]
struct Parameters {
    mask: u64,
    features: u64,
    unused: [u64; 4],
    is_shared_by_threads: i32,
}
const FEATURES_AND_SHARING: u64 = 1 | 1 << 5;
const REMOTE_MEMORY_ACCESS: u64 = 1 << 1;

/// The start of `ucp_mem_map_params_t`. With the memory's type given, UCX does not have to detect it.
#[repr(C)]
struct Request {
    mask: u64,
    address: u64,
    length: u64,
    unused: [u32; 2],
    memory_type: u32,
}
const ADDRESS_LENGTH_AND_TYPE: u64 = 1 | 1 << 1 | 1 << 4;
const HOST_MEMORY: u32 = 0;

pub struct Ucx {
    context: Pointer,
    map: unsafe extern "C" fn(Pointer, *const Request, *mut Pointer) -> Status,
    unmap: unsafe extern "C" fn(Pointer, Pointer) -> Status,
    cleanup: unsafe extern "C" fn(Pointer),
}

// SAFETY: the context is made to be shared by threads.
unsafe impl Send for Ucx {}
// SAFETY: as above.
unsafe impl Sync for Ucx {}

#[inline(always)]
fn check(status: Status) -> io::Result<()> {
    if status == 0 {
        Ok(())
    } else {
        Err(cause_of(status))
    }
}

/// UCX reports no errno, but errno still has the value from the verb that failed.
#[cold]
fn cause_of(status: Status) -> io::Error {
    let cause = io::Error::last_os_error();
    match cause.raw_os_error() {
        Some(libc::ENOMEM | libc::EPERM) => cause,
        _ => io::Error::other(format!("UCX's status {status}")),
    }
}

impl Ucx {
    /// Loads UCX. Also returns its version.
    fn start() -> Result<(Self, String)> {
        let parameters = Parameters {
            mask: FEATURES_AND_SHARING,
            features: REMOTE_MEMORY_ACCESS,
            unused: [0; 4],
            is_shared_by_threads: 1,
        };
        let (mut context, [mut major, mut minor, mut release]) = (null_mut(), [0; 3]);
        // SAFETY: the types are those of ucp.h, and without a configuration UCX reads its variables.
        unsafe {
            let version: unsafe extern "C" fn(*mut c_uint, *mut c_uint, *mut c_uint) =
                function(FILE, "ucp_get_version")?;
            let init: unsafe extern "C" fn(
                c_uint,
                c_uint,
                *const Parameters,
                *const c_void,
                *mut Pointer,
            ) -> Status = function(FILE, "ucp_init_version")?;
            let text_of: unsafe extern "C" fn(Status) -> *const c_char =
                function(FILE, "ucs_status_string")?;
            let (map, unmap, cleanup) = (
                function(FILE, "ucp_mem_map")?,
                function(FILE, "ucp_mem_unmap")?,
                function(FILE, "ucp_cleanup")?,
            );
            version(&mut major, &mut minor, &mut release);
            match init(major, minor, &parameters, null(), &mut context) {
                0 => Ok((
                    Self {
                        context,
                        map,
                        unmap,
                        cleanup,
                    },
                    format!("{major}.{minor}.{release}"),
                )),
                status => Err(Error::new(format!(
                    "cannot start UCX: {}",
                    CStr::from_ptr(text_of(status)).to_string_lossy()
                ))
                .hint("ucx_info -d lists the devices that it can use; it needs an active port")),
            }
        }
    }
}

impl Library for Ucx {
    const NAME: &str = "ucx";
    const VARIABLES: &str = "UCX_";
    const CACHE_SIZE: &str = "UCX_RCACHE_MAX_SIZE";
    const CACHE_OFF: &[(&str, &str)] =
        &[("UCX_RCACHE_ENABLE", "n"), ("UCX_IB_REG_METHODS", "direct")];

    fn open(choice: Option<&str>, accepts: fn(&Self) -> Result<()>) -> Result<(Self, Description)> {
        let name = choice
            .map(String::from)
            .or_else(|| Some(Verbs.default_device()?.name));
        let name = name.filter(|name| Verbs.answers_to(name)).ok_or_else(|| {
            Error::new("ucx needs a verbs device, and there is no such device")
                .hint("mrbench doctor lists them; name one as in -d ucx:mlx5_0")
        })?;
        let link = Verbs.open(&name)?.info().hardware.link.clone();
        let port = format!("{name}:{}", link.map_or("1".into(), |link| link.port));
        // UCX registers with every transport that it has, so it is limited to those of this device.
        let transports = std::env::var("UCX_TLS").unwrap_or("ib".into());
        let variables = [
            ("UCX_NET_DEVICES", &*port),
            ("UCX_TLS", &transports),
            ("UCX_LOG_FILE", "stderr"),
            ("UCX_HANDLE_ERRORS", "none"),
            ("UCX_WARN_UNUSED_ENV_VARS", "n"),
        ];
        let (ucx, version) = with_variables(&variables, Self::start)?;
        accepts(&ucx)?;
        Ok((
            ucx,
            Description {
                version,
                provider: transports,
                underlying_device: name,
            },
        ))
    }

    #[inline(always)]
    fn register(&self, Extent { address, length }: Extent, _: u64) -> io::Result<Pointer> {
        let request = Request {
            mask: ADDRESS_LENGTH_AND_TYPE,
            address,
            length,
            unused: [0; 2],
            memory_type: HOST_MEMORY,
        };
        let mut region = null_mut();
        // SAFETY: the context is alive, and the kernel checks the range.
        check(unsafe { (self.map)(self.context, &request, &mut region) }).map(|()| region)
    }

    #[inline(always)]
    unsafe fn deregister(&self, region: Pointer) -> io::Result<()> {
        // SAFETY: the caller vouches for the region.
        check(unsafe { (self.unmap)(self.context, region) })
    }
}

impl Drop for Ucx {
    fn drop(&mut self) {
        // SAFETY: regions borrow the context, so they are gone.
        unsafe { (self.cleanup)(self.context) }
    }
}
