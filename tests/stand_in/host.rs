//! A made-up host to run mrbench on.

use crate::common::*;
use std::ops::Deref;

pub struct Host {
    dir: Scratch,
    devices: Vec<String>,
}

impl Deref for Host {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.dir
    }
}

impl Host {
    /// With these devices, listed in this order. `verbs.c` says what their names mean.
    pub fn with(devices: &[&str]) -> Self {
        let dir = Scratch::new();
        dir.build_library("overlay", include_str!("overlay.c"));
        dir.build_library("verbs", include_str!("verbs.c"));
        std::fs::rename(dir.path("verbs.so"), dir.path("libibverbs.so.1")).unwrap();
        let devices = devices.iter().map(|&name| name.into()).collect();
        let host = Self { dir, devices };
        for (index, name) in host.devices.iter().enumerate() {
            host.add_to_sysfs(name, index);
            host.file(&format!("/dev/infiniband/uverbs{index}"), "");
        }
        host
    }

    pub fn with_gpus(self) -> Self {
        self.build_library("cuda", include_str!("cuda.c"));
        std::fs::rename(self.path("cuda.so"), self.path("libcuda.so.1")).unwrap();
        self
    }

    pub fn add_to_sysfs(&self, name: &str, index: usize) {
        self.file(
            &format!("/sys/class/infiniband_verbs/uverbs{index}/ibdev"),
            name,
        );
        self.fact(name, "device/numa_node", "-1");
        self.port(name, 1, "4: ACTIVE", "100 Gb/sec (4X EDR)");
        let driver = name.split('_').next().unwrap();
        let link = self.path(&format!("root/sys/class/infiniband/{name}/device/driver"));
        std::os::unix::fs::symlink(format!("../drivers/{driver}"), link).unwrap();
    }

    pub fn port(&self, device: &str, number: u8, state: &str, rate: &str) {
        for (name, value) in [
            ("state", state),
            ("rate", rate),
            ("link_layer", "InfiniBand"),
        ] {
            self.fact(device, &format!("ports/{number}/{name}"), value);
        }
    }

    pub fn fact(&self, device: &str, name: &str, value: &str) {
        self.file(&format!("/sys/class/infiniband/{device}/{name}"), value);
    }

    /// Replaces the file of this absolute path.
    pub fn file(&self, path: &str, contents: impl ToString) {
        self.write(&format!("root{path}"), contents.to_string() + "\n");
    }

    /// Replaces a line of the process's status.
    pub fn status(&self, key: &str, value: &str) {
        let real = std::fs::read_to_string("/proc/self/status");
        let text = std::fs::read_to_string(self.path("root/proc/self/status"))
            .or(real)
            .unwrap();
        let old = text.lines().find(|line| line.starts_with(key)).unwrap();
        let text = text.trim().replace(old, &format!("{key}:\t{value}"));
        self.file("/proc/self/status", &text);
        self.file("/proc/thread-self/status", &text);
    }

    /// `line` may start with variables, as in a shell.
    pub fn run(&self, line: &str) -> Done {
        Done::of(&mut self.command_for(line))
    }

    pub fn command_for(&self, line: &str) -> std::process::Command {
        let words = shlex::split(line).unwrap();
        let variables = words.iter().map_while(|word| word.split_once('='));
        let mut command = self.command(MRBENCH);
        command
            .args(&words[variables.clone().count()..])
            .envs(variables)
            .env("DEVICES", self.devices.join(" "))
            .env("OVERLAY", self.path("root"))
            .env("LD_PRELOAD", self.path("overlay.so"))
            .env("LD_LIBRARY_PATH", self.path(""));
        command
    }
}
