//! The key-value record of a run's machine and options.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Environment(Vec<(String, String)>);

impl Environment {
    /// Starts the keys of the options that change what is measured.
    pub const OPTION: &str = "option.";

    pub(super) fn from_pairs(pairs: Vec<(String, String)>) -> Self {
        Self(pairs)
    }

    pub fn set(&mut self, key: &str, value: impl ToString) {
        match self.0.iter_mut().find(|(known, _)| known == key) {
            Some((_, old)) => *old = value.to_string(),
            None => self.0.push((key.into(), value.to_string())),
        }
    }

    pub fn set_option(&mut self, name: &str, value: impl ToString) {
        self.set(&format!("{}{name}", Self::OPTION), value);
    }

    /// An empty value counts as absent.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter()
            .find(|&(known, value)| known == key && !value.is_empty())
            .map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }
}
