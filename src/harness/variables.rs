//! The `MRBENCH_*` variables, which stand in for flags under `cargo bench`.

use crate::model::{Error, Result, State, units};
use crate::workload::{self, Request, modes};
use clap::ValueEnum;

fn variable<T>(name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    parse(&value.to_string_lossy())
        .map(Some)
        .map_err(|error| Error::new(format!("{name}: {error}")))
}

fn switch(name: &str) -> bool {
    std::env::var_os(name).is_some_and(|value| !value.is_empty() && value != "0")
}

pub fn request() -> Result<Request> {
    let mut request = Request::default();
    let Request {
        selection,
        repetition,
        storage,
    } = &mut request;
    selection
        .device
        .extend(variable("MRBENCH_DEVICE", |name| Ok(name.to_owned()))?);
    selection.modes = variable("MRBENCH_MODES", |list| {
        list.split(',').map(modes::parse).collect()
    })?
    .unwrap_or_default();
    selection.sizes = variable("MRBENCH_SIZES", units::parse_sizes)?;
    selection.offset = variable("MRBENCH_OFFSET", workload::parse_offset)?.unwrap_or(0);
    selection.state = variable("MRBENCH_STATE", |name| {
        State::from_str(name, true).map_err(|_| Error::new("choose from: touched, cold, attached"))
    })?
    .unwrap_or_default();
    selection.memory.path = variable("MRBENCH_PATH", |path| Ok(path.to_owned()))?;
    selection.memory.gpu = variable("MRBENCH_GPU", |number| {
        number
            .parse()
            .map_err(|_| Error::new("give a GPU number, such as 0"))
    })?;
    storage.label = variable("MRBENCH_LABEL", |label| Ok(label.to_owned()))?;
    storage.out = std::env::var_os("MRBENCH_OUT")
        .filter(|path| !path.is_empty())
        .map(Into::into);
    storage.force = switch("MRBENCH_FORCE");
    repetition.no_numa = switch("MRBENCH_NO_NUMA");
    Ok(request)
}
