//! libfabric's `fi_mr_reg`, with any provider. Building needs no libfabric.
//!
//! The structures here are only the first fields of libfabric's own. No release has changed those fields.

use super::layer::{Description, Library, function, with_variables};
use super::verbs::Verbs;
use crate::device::backend::Backend;
use crate::memory::Extent;
use crate::model::{Context, Error, Result};
use itertools::Itertools;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;
use std::ptr::{null, null_mut};

const FILE: &str = "libfabric.so.1";
const SEND_AND_RECEIVE: u64 = 1 << 10 | 1 << 11;

/// The first fields of `struct fi_info`.
#[repr(C)]
struct FiInfo {
    next: *const FiInfo,
    unused: [usize; 11],
    domain: *const Names,
    fabric: *const Names,
}

/// `fi_domain_attr` and `fi_fabric_attr`. Only the second has a provider.
#[repr(C)]
struct Names {
    open: *const c_void,
    name: *const c_char,
    provider: *const c_char,
}

/// A `struct fid`. `own` is the table of calls of a fabric or a domain. Only a domain has `regions`.
#[repr(C)]
struct Object {
    unused: [usize; 2],
    common: *const Table<unsafe extern "C" fn(*mut Object) -> c_int>,
    own: *const Table<
        unsafe extern "C" fn(*mut Object, *const FiInfo, *mut *mut Object, *mut c_void) -> c_int,
    >,
    regions: *const Table<Register>,
}

/// A table of calls, of which mrbench needs only the first.
#[repr(C)]
struct Table<F> {
    size: usize,
    first: F,
}

type Register = unsafe extern "C" fn(
    *mut Object,
    u64,
    usize,
    u64,
    u64,
    u64,
    u64,
    *mut *mut Object,
    *mut c_void,
) -> c_int;

#[inline(always)]
fn check(code: c_int) -> io::Result<()> {
    if code == 0 {
        Ok(())
    } else {
        Err(io::Error::from_raw_os_error(code.abs()))
    }
}

/// # Safety
/// The object is open, and is not used again.
#[inline(always)]
unsafe fn close(object: *mut Object) -> io::Result<()> {
    // SAFETY: every object has this call.
    check(unsafe { ((*(*object).common).first)(object) })
}

pub struct Libfabric {
    fabric: *mut Object,
    domain: *mut Object,
}

// SAFETY: a domain that was offered without hints may be used by any thread.
unsafe impl Send for Libfabric {}
// SAFETY: as above.
unsafe impl Sync for Libfabric {}

/// An `fi_info`, with the names of its provider and its domain.
type NamedInfo = (&'static FiInfo, String, String);

/// The result of `fi_getinfo`, and the library's version. The list is never freed, because a domain may refer to it.
fn infos() -> Result<(Vec<NamedInfo>, u32)> {
    // SAFETY: the types are those of fabric.h, and each `fi_info` has both attributes with their names.
    unsafe {
        let version: unsafe extern "C" fn() -> u32 = function(FILE, "fi_version")?;
        let list: unsafe extern "C" fn(
            u32,
            *const c_char,
            *const c_char,
            u64,
            *const FiInfo,
            *mut *const FiInfo,
        ) -> c_int = function(FILE, "fi_getinfo")?;
        let mut first = null();
        check(list(version(), null(), null(), 0, null(), &mut first))
            .tried("list libfabric's providers")?;
        let text = |name: *const c_char| {
            name.as_ref().map_or(String::new(), |name| {
                CStr::from_ptr(name).to_string_lossy().into()
            })
        };
        let all = std::iter::successors(first.as_ref(), |info| info.next.as_ref());
        Ok((
            all.map(|info| {
                (
                    info,
                    text((*info.fabric).provider),
                    text((*info.domain).name),
                )
            })
            .collect(),
            version(),
        ))
    }
}

impl Libfabric {
    fn of(info: &FiInfo) -> Result<Self> {
        let mut own = Self {
            fabric: null_mut(),
            domain: null_mut(),
        };
        // SAFETY: the type is that of fabric.h, and a fabric's first call opens a domain.
        unsafe {
            let open: unsafe extern "C" fn(*const Names, *mut *mut Object, *mut c_void) -> c_int =
                function(FILE, "fi_fabric")?;
            let (mut fabric, mut domain) = (null_mut(), null_mut());
            check(open(info.fabric, &mut fabric, null_mut())).tried("open the fabric")?;
            own.fabric = fabric;
            check(((*(*fabric).own).first)(
                fabric,
                info,
                &mut domain,
                null_mut(),
            ))
            .tried("open the domain")?;
            own.domain = domain;
        }
        Ok(own)
    }
}

impl Library for Libfabric {
    const NAME: &str = "libfabric";
    const VARIABLES: &str = "FI_";
    const CACHE_SIZE: &str = "FI_MR_CACHE_MAX_SIZE";
    const CACHE_OFF: &[(&str, &str)] = &[
        ("FI_MR_CACHE_MAX_COUNT", "0"),
        ("FI_EFA_MR_CACHE_ENABLE", "0"),
    ];

    fn open(choice: Option<&str>, accepts: fn(&Self) -> Result<()>) -> Result<(Self, Description)> {
        // The PSM providers' libraries would otherwise take over Ctrl-C.
        let (infos, version) = with_variables(
            &[("IPATH_NO_BACKTRACE", "1"), ("HFI_NO_BACKTRACE", "1")],
            infos,
        )?;
        let infos = infos
            .iter()
            .unique_by(|(_, provider, domain)| (provider, domain))
            .collect_vec();
        let is_wanted = |provider: &str, domain: &str| match choice {
            Some(choice) => choice == provider || choice == format!("{provider}:{domain}"),
            // A name with a semicolon is one provider on top of another.
            None => !provider.contains(';'),
        };
        let known = infos
            .iter()
            .map(|(_, provider, _)| provider)
            .unique()
            .join(", ");
        let mut refusal = Error::new(format!(
            "libfabric does not offer {}",
            choice.unwrap_or("any provider")
        ));
        for (info, provider, domain) in infos
            .into_iter()
            .filter(|(_, provider, domain)| is_wanted(provider, domain))
        {
            match Self::of(info).and_then(|own| accepts(&own).map(|()| own)) {
                Ok(own) => {
                    // A domain has its device's name, sometimes with a suffix, as in `efa_0-rdm`.
                    let device = domain
                        .rsplit_once('-')
                        .map(|(device, _)| device)
                        .filter(|device| Verbs.answers_to(device));
                    let description = Description {
                        version: format!("{}.{}", version >> 16, version & 0xffff),
                        provider: provider.clone(),
                        underlying_device: device.unwrap_or(domain).into(),
                    };
                    return Ok((own, description));
                }
                Err(error) => refusal = error,
            }
        }
        Err(refusal.hint(format!("its providers here are: {known}")))
    }

    #[inline(always)]
    fn register(&self, Extent { address, length }: Extent, key: u64) -> io::Result<*mut c_void> {
        let mut region = null_mut();
        // SAFETY: the domain is open, and the kernel checks the range.
        let code = unsafe {
            ((*(*self.domain).regions).first)(
                self.domain,
                address,
                length as usize,
                SEND_AND_RECEIVE,
                0,
                key,
                0,
                &mut region,
                null_mut(),
            )
        };
        check(code).map(|()| region.cast())
    }

    #[inline(always)]
    unsafe fn deregister(&self, region: *mut c_void) -> io::Result<()> {
        // SAFETY: the caller vouches for the region.
        unsafe { close(region.cast()) }
    }
}

impl Drop for Libfabric {
    fn drop(&mut self) {
        for object in [self.domain, self.fabric]
            .into_iter()
            .filter(|object| !object.is_null())
        {
            // SAFETY: regions borrow the domain, so they are gone.
            let _ = unsafe { close(object) };
        }
    }
}
