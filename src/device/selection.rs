//! Finding, choosing and opening devices, whatever their backend.

use super::backend::{DefaultDevice, Device};
use super::backends::{ALL, layer};
use super::info::{Info, Kind};
use super::region::Region;
use crate::memory::{Mapping, Memory};
use crate::model::{DeviceChoice, Environment, Error, Registration, Result, Run};
use crate::sys::stopwatch::Stopwatch;
use crate::sys::{console, limits};
use itertools::Itertools;

/// Opens the device of this name. It never falls back to another.
pub fn open(name: &str) -> Result<Box<dyn Device>> {
    if let Some(backend) = ALL.iter().find(|backend| backend.answers_to(name)) {
        return backend.open(name);
    }
    let mut known = ALL.iter().flat_map(|backend| backend.device_names());
    let error = Error::new(format!("there is no device named '{name}'"))
        .hint(format!("choose from: {}", known.join(", ")));
    Err(why_missing()
        .flat_map(|why| why.lines)
        .fold(error, Error::hint))
}

/// Like [`open`], for a way of registering. The first call in a process decides whether the libraries' caches are on.
pub fn open_for(name: &str, registration: Registration) -> Result<Box<dyn Device>> {
    layer::choose_cache(registration.is_cached());
    open(name)
}

pub fn has_cache(name: &str) -> bool {
    ALL.iter()
        .any(|backend| backend.has_cache() && backend.answers_to(name))
}

fn why_missing() -> impl Iterator<Item = Error> {
    ALL.iter().filter_map(|backend| backend.why_missing())
}

/// A number that changes when the device is removed and added again. None while it is gone.
pub fn incarnation(name: &str) -> Option<i32> {
    ALL.iter().find_map(|backend| backend.incarnation(name))
}

pub fn default_device() -> Option<DefaultDevice> {
    ALL.iter().find_map(|backend| backend.default_device())
}

/// The best default device that opens: of those that fall short of a verbs device, or of those that do not.
pub fn working_default(falls_short: bool) -> Result<String> {
    let mut all = ALL.iter().filter_map(|backend| backend.default_device());
    match all.find(|it| it.shortcoming.is_some() == falls_short) {
        Some(DefaultDevice { name, .. }) => open(&name).map(|_| name),
        None => Err(why_missing()
            .next()
            .unwrap_or_else(|| Error::new("there is none"))),
    }
}

/// Describes the devices named or, with none named, the default. None of them stays open.
pub fn choose(named: &[String]) -> Result<(Vec<Info>, DeviceChoice)> {
    limits::raise_memlock();
    let mut choice = DeviceChoice::Named;
    let mut names = named.iter().unique().cloned().collect_vec();
    if names.is_empty() {
        let DefaultDevice {
            name,
            shortcoming,
            announcement,
        } = default_device().ok_or_else(|| {
            Error::new("there is no default device").hint("name one with --device")
        })?;
        choice = DeviceChoice::Default;
        announcement.iter().for_each(console::say);
        if let Some(shortcoming) = shortcoming {
            choice = DeviceChoice::Fallback;
            let why = why_missing()
                .next()
                .map(|why| why.one_line())
                .unwrap_or_default();
            console::say(format!("using {name}, {shortcoming}: {why}"));
        }
        names.push(name);
    }
    let devices = names.iter().map(|name| Ok(open(name)?.info().clone()));
    Ok((devices.collect::<Result<_>>()?, choice))
}

/// The kind that a run recorded or, for a bare summary, the kind that the device's name suggests.
pub fn kind_of(run: &Run) -> Option<&'static Kind> {
    kind_named(run.facts.device_kind.as_deref(), run.device())
}

pub fn kind_named(recorded: Option<&str>, device: &str) -> Option<&'static Kind> {
    let kinds = || ALL.iter().flat_map(|backend| backend.kinds());
    kinds()
        .find(|kind| recorded == Some(kind.name))
        .or_else(|| {
            kinds().find(|kind| {
                kind.name_prefixes
                    .iter()
                    .any(|prefix| device.starts_with(prefix))
            })
        })
}

/// The versions and settings of the backends' libraries.
pub fn library_facts() -> Environment {
    let mut facts = Environment::default();
    ALL.iter()
        .for_each(|backend| backend.record_library(&mut facts));
    facts
}

/// Whether the device can register in this mode.
pub fn check_mode(device: &dyn Device, memory: Memory) -> Result<()> {
    device.info().check_memory(memory)?;
    device.prove(memory.mode.registration)?;
    if !memory.mode.registration.prefetches() {
        return Ok(());
    }
    // No capability bit covers prefetch, so try it.
    let page = Mapping::touched(Memory::reference(), 1)?;
    let mut region = Region::new(device, page.extent(), memory, &[])?;
    region.register_only(&Stopwatch::default(), 0)?;
    region.try_prefetch().map_err(|cause| {
        let error = Error::os(
            format_args!("prefetch with ibv_advise_mr on {}", device.info().name),
            &cause,
        );
        match cause.raw_os_error() {
            Some(errno) if super::verbs::NOT_IMPLEMENTED.contains(&errno) => {
                Error::unsupported(error.one_line())
                    .hint("mlx5 has it; Soft-RoCE needs Linux 6.17 and rdma-core 59 or later")
            }
            _ => error,
        }
    })
}
