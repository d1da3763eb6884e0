//! A mode is a kind of memory and a way to register it: `MEMORY` or `MEMORY+REGISTRATION`.

use super::layout::Layout;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Registration {
    Pinned,
    Odp,
    OdpPrefetch,
    OdpImplicit,
    Dmabuf,
    /// Through a library's registration cache.
    Cached,
}

impl Registration {
    /// The registrations that appear in a mode's name. `Pinned` is the default, and does not.
    pub const NAMED: [Self; 5] = [
        Self::Odp,
        Self::OdpPrefetch,
        Self::OdpImplicit,
        Self::Dmabuf,
        Self::Cached,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pinned => "pinned",
            Self::Odp => "odp",
            Self::OdpPrefetch => "odp-prefetch",
            Self::OdpImplicit => "odp-implicit",
            Self::Dmabuf => "dmabuf",
            Self::Cached => "cached",
        }
    }

    fn named(name: &str) -> Option<Self> {
        Self::NAMED.into_iter().find(|known| known.name() == name)
    }

    pub fn is_on_demand(self) -> bool {
        matches!(self, Self::Odp | Self::OdpPrefetch | Self::OdpImplicit)
    }

    /// Whether the memory is handed to the device as a file.
    pub fn exports(self) -> bool {
        self == Self::Dmabuf
    }

    pub fn is_cached(self) -> bool {
        self == Self::Cached
    }

    /// Whether missing pages are faulted in at their first use, and not by the registration.
    pub fn defers_faults(self) -> bool {
        self.is_on_demand() && !self.prefetches()
    }

    pub fn prefetches(self) -> bool {
        self == Self::OdpPrefetch
    }

    /// False where the region is the whole address space, whatever the buffer.
    pub fn has_size(self) -> bool {
        self != Self::OdpImplicit
    }
}

/// The memory is a name, because a file may hold kinds that this program does not know.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Mode {
    pub memory: Cow<'static, str>,
    pub registration: Registration,
}

impl Mode {
    /// The memory of a mode that names none: `odp` means `plain+odp`, and is stored as `odp`.
    pub const IMPLIED_MEMORY: &str = "plain";
    /// The implied memory without its fixed layout. It is named after the layout that it has.
    pub const NATURAL_MEMORY: &str = Layout::Natural.name();
    pub const NATURAL: Self = Self::pinned(Self::NATURAL_MEMORY);
    /// The mode that others are compared with.
    pub const REFERENCE: Self = Self::pinned(Self::IMPLIED_MEMORY);

    pub const fn pinned(memory: &'static str) -> Self {
        Self {
            memory: Cow::Borrowed(memory),
            registration: Registration::Pinned,
        }
    }

    /// The implied memory, registered in this way.
    pub fn implied(registration: Registration) -> Self {
        Self {
            registration,
            ..Self::REFERENCE
        }
    }
}

impl Default for Mode {
    fn default() -> Self {
        Self::REFERENCE
    }
}

/// Any text is a mode. Text that is not understood becomes the name of its memory.
impl From<String> for Mode {
    fn from(text: String) -> Self {
        let (memory, last) = text
            .rsplit_once('+')
            .unwrap_or((Self::IMPLIED_MEMORY, &text));
        match Registration::named(last) {
            Some(registration) => Self {
                memory: memory.to_owned().into(),
                registration,
            },
            None => Self {
                memory: text.into(),
                registration: Registration::Pinned,
            },
        }
    }
}

impl From<Mode> for String {
    fn from(mode: Mode) -> Self {
        mode.to_string()
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.registration {
            Registration::Pinned => f.write_str(&self.memory),
            other if self.memory == Self::IMPLIED_MEMORY => f.write_str(other.name()),
            other => write!(f, "{}+{}", self.memory, other.name()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mode_is_memory_and_registration() {
        let huge = Mode::from("hugetlb-2m+odp".to_owned());
        assert_eq!(
            (&*huge.memory, huge.registration),
            ("hugetlb-2m", Registration::Odp)
        );
        assert_eq!(
            Mode::from("plain+odp-prefetch".to_owned()).to_string(),
            "odp-prefetch"
        );
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_other_text_is_kept_as_it_is(text in "(gpu|odp|-implicit|dmabuf|\\+|:){0,5}") {
            assert_eq!(Mode::from(text.clone()).to_string(), text);
        }
    }
}
