//! What /sys says of a PCI function, and of the way from one to another.

use super::files;
use serde::Serialize;
use std::path::{Path, PathBuf};

const DEVICES: &str = "/sys/bus/pci/devices";

/// A PCI function, by its folder in /sys. For a device that is not on PCI, every method returns `None`.
pub struct Function(pub PathBuf);

/// The furthest point that traffic between two functions must pass, from near to far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    Switch,
    HostBridge,
    NumaNode,
    Sockets,
}

impl Function {
    /// `address` is as in `0000:3b:00.0`.
    pub fn at(address: &str) -> Self {
        Self(Path::new(DEVICES).join(address))
    }

    pub fn text(&self, name: &str) -> Option<String> {
        files::text(self.0.join(name))
    }

    pub fn address(&self) -> Option<String> {
        let events = self.text("uevent")?;
        let address = events
            .lines()
            .find_map(|line| line.strip_prefix("PCI_SLOT_NAME="));
        address.map(String::from)
    }

    pub fn iommu_mode(&self) -> Option<String> {
        self.text("iommu_group/type")
    }

    /// The size of the window that this base address register opens.
    pub fn bar_bytes(&self, bar: usize) -> Option<u64> {
        let resources = self.text("resource")?;
        let words = resources.lines().nth(bar)?.split(' ');
        let mut bounds = words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let (start, end) = (bounds.next()??, bounds.next()??);
        (end > start).then(|| (end - start).saturating_add(1))
    }

    /// The addresses of the function's bridges, from the host bridge down, and then its own.
    fn ancestry(&self) -> Option<Vec<String>> {
        let place = std::fs::read_link(&self.0).ok()?;
        let parts = place.iter().map(|part| part.to_string_lossy().into_owned());
        Some(parts.skip_while(|part| !part.starts_with("pci")).collect())
    }

    /// Both must come from [`Function::at`].
    pub fn route_to(&self, other: &Self) -> Option<Route> {
        let pairs = self.ancestry()?.into_iter().zip(other.ancestry()?);
        Some(
            match pairs.take_while(|(ours, theirs)| ours == theirs).count() {
                0 if self.text("numa_node") == other.text("numa_node") => Route::NumaNode,
                0 => Route::Sockets,
                1 => Route::HostBridge,
                _ => Route::Switch,
            },
        )
    }
}
