//! How a run came by its device.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceChoice {
    /// The user named it.
    Named,
    /// It was the first choice among those present.
    Default,
    /// It was taken for want of a verbs device.
    Fallback,
}

impl DeviceChoice {
    /// Its key in a run's record.
    pub const KEY: &str = "device_choice";

    pub fn name(self) -> &'static str {
        match self {
            Self::Named => "named",
            Self::Default => "default",
            Self::Fallback => "fallback",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Named, Self::Default, Self::Fallback]
            .into_iter()
            .find(|choice| choice.name() == name)
    }
}
