//! Base pages, none physically next to its neighbour.

use super::plain::PLAIN;
use crate::memory::residency::Residency;
use crate::memory::source::{Backing, Source};
use crate::memory::{Extent, Mapping, Memory, Options, bytes, frames};
use crate::model::{Context, Error, Result};
use crate::sys::pages::page_size;
use rustix::mm::Advice;

pub struct Scattered;

impl Source for Scattered {
    fn name(&self) -> &'static str {
        "scattered"
    }

    fn help(&self) -> &'static str {
        "Base pages that are not physically adjacent, pinned"
    }

    fn calls(&self) -> &'static [&'static str] {
        PLAIN.calls()
    }

    fn is_alternative(&self, _: &Options) -> bool {
        false
    }

    fn places_its_pages(&self) -> bool {
        true
    }

    fn backings(&self, _: &Options) -> Result<Vec<Box<dyn Backing>>> {
        Ok(vec![Box::new(Self)])
    }
}

impl Backing for Scattered {
    fn page_size(&self) -> u64 {
        page_size()
    }

    fn advice(&self) -> Option<Advice> {
        Some(Advice::LinuxNoHugepage)
    }

    fn placer(&self) -> Option<fn(&mut Mapping, Extent) -> Result<()>> {
        Some(scatter)
    }

    fn prove(&self, found: &Residency) -> Result<()> {
        found.require_none_huge()?;
        match frames::of(found.touched).map_or(0, |frames| frames::adjacent(&frames).count()) {
            0 => Ok(()),
            count => Err(Error::new(format!(
                "{count} pages of a scattered buffer are physically next to their neighbours"
            ))),
        }
    }

    fn remark(&self) -> Option<String> {
        let page = Mapping::touched(Memory::reference(), 1).ok()?;
        frames::of(page.extent())
            .is_none()
            .then(|| "the layout is unproven, because only root can read frame numbers".into())
    }
}

/// The kernel hands out neighbouring frames one after the other, so every other page is touched first.
fn scatter(mapping: &mut Mapping, part: Extent) -> Result<()> {
    for first in [0, 1] {
        for page in part.pieces(page_size()).skip(first).step_by(2) {
            bytes::touch(mapping.bytes_mut(page));
        }
    }
    // The pages on both sides of the part count too, if they are resident.
    let page = |address| Extent {
        address,
        length: page_size(),
    };
    let is_resident =
        |other: Extent| mapping.extent().contains(other) && frames::of(other).is_some();
    let [before, after] = [part.address - page_size(), part.address + part.length]
        .map(|address| u64::from(is_resident(page(address))) * page_size());
    let around = Extent {
        address: part.address - before,
        length: before + part.length + after,
    };
    // Each decoy holds a frame, so that the kernel cannot give that frame to the buffer again.
    let mut decoys = Vec::new();
    for _ in 0..16 {
        let wrong: Vec<_> =
            frames::of(around).map_or(Vec::new(), |frames| frames::adjacent(&frames).collect());
        if wrong.is_empty() {
            break;
        }
        let mut decoy = Mapping::untouched(Memory::reference(), wrong.len() as u64 * page_size())?;
        for (at, spare) in wrong.into_iter().zip(decoy.extent().pieces(page_size())) {
            let own = page(
                (around.address + at as u64 * page_size())
                    .min(part.address + part.length - page_size()),
            );
            mapping.free_part(own).tried("free a page")?;
            bytes::touch(decoy.bytes_mut(spare));
            bytes::touch(mapping.bytes_mut(own));
        }
        decoys.push(decoy);
    }
    Ok(())
}
