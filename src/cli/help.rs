//! How `--help` is laid out: commands and flags under headings, and an example for each command.

use super::measure::MeasuringCommand;
use crate::sys::console;
use clap::Command;

struct Group {
    heading: &'static str,
    /// Each command's name, and the arguments of its example.
    commands: Vec<(&'static str, &'static str)>,
}

fn groups() -> [Group; 5] {
    let measuring = |is_default: bool| {
        let own = MeasuringCommand::all().filter(move |own| own.is_default == is_default);
        own.map(|own| (own.name, own.example()))
    };
    let beside_the_default = [
        ("explain", "--kernel 6.1 --kernel 6.12 -s 16M"),
        ("ab", "--a '' --b 'RDMAV_FORK_SAFE=1' -s 64K,1M"),
        (
            "lab",
            "--counted --kernel 6.1 --kernel 6.12 -- mrbench sweep",
        ),
    ];
    [
        Group {
            heading: "Measure registration",
            commands: measuring(true).chain(beside_the_default).collect(),
        },
        Group {
            heading: "Measure it as programs use it",
            commands: measuring(false).collect(),
        },
        Group {
            heading: "Look at your own program",
            commands: vec![
                ("trace", "-o run -- mpirun -n 2 ./app"),
                (super::replay::NAME, "run --modes plain,contiguous,odp"),
            ],
        },
        Group {
            heading: "Read results",
            commands: vec![
                ("compare", "before after --strict"),
                ("report", "before after --out report.html"),
                ("advise", "results/my-run --size 200G"),
                ("history", "nightly --out history.html"),
                ("fleet", "/shared/job"),
            ],
        },
        Group {
            heading: "Set up",
            commands: vec![
                ("doctor", "--self-test"),
                ("completions", "bash"),
                ("man", "--out man1"),
            ],
        },
    ]
}

/// Flags that several commands have, by their long names. A command's own come first, as "Options".
const FLAG_HEADINGS: [(&str, &str); 6] = [
    (
        "What to measure",
        "device modes sizes size offset unaligned access state cold no-copy path gpu",
    ),
    (
        "How often, and on which CPU",
        "iters rounds runs interval no-wait seed stuck-after cpu numa-node no-numa",
    ),
    (
        "The connection",
        "bind port rx-depth ib-port gid-idx mtu sl events",
    ),
    (
        "The virtual machine",
        "kernel append counted kvm cpus memory disk share boot-timeout mirror refresh",
    ),
    ("The verdict", "threshold rule-out strict bisect"),
    ("Output", "label out force raw quiet format"),
];
/// A command with no more flags than this reads well without headings.
const FEW_FLAGS: usize = 7;

pub fn arrange(mut top: Command) -> Command {
    let width = console::width().min(110);
    let mut listing = String::new();
    for Group { heading, commands } in groups() {
        listing += &format!("{heading}:\n");
        for (name, example) in commands {
            top = top.mut_subcommand(name, |own| with_example(with_headings(own), example));
            let about = top.find_subcommand(name).and_then(Command::get_about);
            let about = about.map(ToString::to_string).unwrap_or_default();
            listing += &console::wrap(&about, width, &format!("  {name:<14}"), &" ".repeat(16));
        }
        listing.push('\n');
    }
    top.term_width(width).help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{}{{after-help}}",
        listing.trim_end()
    ))
}

fn with_headings(mut command: Command) -> Command {
    let flags = command
        .get_arguments()
        .filter_map(|arg| Some((arg.get_id().clone(), arg.get_long()?.to_owned())));
    let flags: Vec<_> = flags.collect();
    let has_a_guest = flags.iter().any(|(_, long)| long == "boot-timeout");
    for (heading, listed) in FLAG_HEADINGS
        .into_iter()
        .filter(|_| flags.len() > FEW_FLAGS)
    {
        for (id, long) in &flags {
            let long = if has_a_guest && long == "timeout" {
                "boot-timeout"
            } else {
                long
            };
            if listed.split(' ').any(|it| it == long) {
                // This also moves the flag to the end, which puts the headings in order.
                command = command.mut_arg(id, |arg| arg.help_heading(heading));
            }
        }
    }
    command
}

fn with_example(command: Command, arguments: &str) -> Command {
    let rest = command
        .get_after_help()
        .map_or(String::new(), |text| format!("\n\n{text}"));
    let help = format!(
        "Example:\n  mrbench {} {arguments}{rest}",
        command.get_name()
    );
    command.after_help(help)
}

#[test]
fn every_command_is_listed_with_an_example_that_parses() {
    let listed: Vec<_> = groups()
        .into_iter()
        .flat_map(|group| group.commands)
        .collect();
    for command in super::command()
        .get_subcommands()
        .filter(|it| !it.is_hide_set())
    {
        let name = command.get_name();
        let (_, example) = listed.iter().find(|(own, _)| *own == name).expect(name);
        let words = shlex::split(&format!("mrbench {name} {example}")).unwrap();
        super::command().try_get_matches_from(words).expect(name);
    }
}
