//! A cell is one op of one case: the key of every figure.

use super::mode::Mode;
use super::units;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fmt;

/// Something that is timed. A workload declares its own; a file may name any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Op(Cow<'static, str>);

impl Op {
    pub const REG: Self = Self::new("reg");
    pub const DEREG: Self = Self::new("dereg");
    pub const PREFETCH: Self = Self::new("prefetch");
    pub const EXPORT: Self = Self::new("export");
    pub const CLOSE: Self = Self::new("close");
    pub const TOTAL: Self = Self::new("total");

    pub const fn new(name: &'static str) -> Self {
        Self(Cow::Borrowed(name))
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    /// The op in whose row the sweep puts this one's time. Its registration includes the prefetch.
    pub fn row(&self) -> &Self {
        if *self == Self::PREFETCH {
            const { &Self::REG }
        } else {
            self
        }
    }
}

impl From<String> for Op {
    fn from(name: String) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The fields are the first columns of every file that holds cells.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cell {
    pub workload: String,
    pub mode: Mode,
    #[serde(rename = "size_bytes")]
    pub size: u64,
    pub offset: u64,
    pub threads: u64,
    pub held: u64,
    pub op: Op,
}

/// The values of the columns that a file leaves out.
impl Default for Cell {
    fn default() -> Self {
        Self {
            workload: Self::IMPLIED_WORKLOAD.into(),
            mode: Mode::REFERENCE,
            size: 0,
            offset: 0,
            threads: 1,
            held: 0,
            op: Op::REG,
        }
    }
}

impl Cell {
    /// The workload that files and sentences mean when they name none.
    pub const IMPLIED_WORKLOAD: &str = "sweep";

    pub fn with_op(&self, op: Op) -> Self {
        Self { op, ..self.clone() }
    }

    /// The cell without its size, as in `plain reg` or `held odp reg, held 100`.
    pub fn line(&self) -> String {
        let mut line = format!("{} {}", self.mode, self.op);
        if self.workload != Self::IMPLIED_WORKLOAD && self.workload != self.op.name() {
            line = format!("{} {line}", self.workload);
        }
        if self.offset > 0 {
            line += &format!(", offset {}", self.offset);
        }
        if self.threads > 1 {
            line += &format!(", threads {}", self.threads);
        }
        if self.held > 0 {
            line += &format!(", held {}", self.held);
        }
        line
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, {}", self.line(), units::size(self.size))
    }
}
