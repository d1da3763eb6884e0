//! Files as people save them.

use crate::common::*;

const CLEAN: &str =
    "size_bytes,mode,op,median_ns\n4096,plain,reg,1234.5\n1073741824,plain,reg,13000000\n";

fn against_clean(contents: impl AsRef<[u8]>) -> Done {
    let dir = Scratch::new();
    dir.write("clean.csv", CLEAN);
    dir.write("saved.csv", contents);
    dir.mrbench("compare clean.csv saved.csv --format csv")
}

#[test]
fn a_spreadsheet_changes_nothing() {
    let expected = against_clean(CLEAN).exits(0).prints("1234.5,1234.5,1,").out;
    let utf16 = |bytes: fn(u16) -> [u8; 2], bom: &str| {
        format!("{bom}{CLEAN}")
            .encode_utf16()
            .flat_map(bytes)
            .collect::<Vec<_>>()
    };
    let texts = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', "\t"),
        format!("sep=;\n{}", CLEAN.replace(',', ";").replace('.', ",")),
        format!("Results by mode, May\n,,,\n\n{},,,\n\n", CLEAN.replace("5\n", "5\n\n,,,\n")),
        format!("{CLEAN}Total,,,13001234.5"),
        " Median (ns) ,Who,MODE,Size Bytes\n\"1,234.5\",a, Plain ,\"4,096\"\n1.30E+07,b,plain,1.07E+09"
            .into(),
        "size_bytes;mode;median_ns\n4.096;plain;1.234,5\n1.073.741.824;plain;13\u{a0}000\u{a0}000\n".into(),
        "size_bytes,mode,median_ns\n4 KiB,plain,1234.5\n1GiB,plain,13000000\n".into(),
    ];
    let files = texts.map(String::into_bytes).into_iter().chain([
        utf16(u16::to_le_bytes, "\u{feff}"),
        utf16(u16::to_be_bytes, "\u{feff}"),
        [b"Mesur\xe9\n", CLEAN.as_bytes()].concat(),
        b"size_bytes;mode;median_ns\n4\xa0096;plain;1\xa0234,5\n1073741824;plain;13000000\n".into(),
    ]);
    for file in files {
        assert_eq!(
            against_clean(&file).exits(0).out,
            expected,
            "{}",
            String::from_utf8_lossy(&file)
        );
    }
}

#[test]
fn doubt_is_named_with_its_file_and_line() {
    let header = "title\nsize_bytes;mode;median_ns\n\n";
    for (rows, cause) in [
        (
            "4096;plain;1.234\n",
            "line 4: median_ns '1.234' is ambiguous",
        ),
        (
            "1;plain;1\n\n4096;plain;fast\n",
            "line 6: median_ns 'fast' is not a number",
        ),
        ("4096;plain;-3\n", "line 4: median_ns '-3' is not a number"),
        (
            "1.23E+09;plain;5\n",
            "line 4: size_bytes '1.23E+09' has lost digits",
        ),
        (
            "4096;plain;5\n4096;plain;6\n",
            "line 5: plain reg, 4 KiB is already on line 4",
        ),
        ("4096;plain;5;6\n", "line 4: 4 fields"),
        ("4096;;5\n", "line 4: mode is empty"),
        ("4096;pla", "line 4: the file ends in the middle"),
        (
            "4096;\"plain;5\n8192;plain;5\n",
            "line 4: the file ends in the middle",
        ),
    ] {
        against_clean(format!("{header}{rows}"))
            .exits(2)
            .says(&format!("saved.csv, {cause}"));
    }
    against_clean("size_bytes,latency\n1,2\n")
        .exits(2)
        .says("mode, mean_ns or median_ns");
    against_clean("").exits(2).says("empty");
    against_clean(header).exits(2).says("no measurements");
    against_clean(b"PK\x03\x04")
        .exits(2)
        .says("save the sheet as CSV");
}

#[test]
fn zero_is_a_failure_and_not_a_speed_up() {
    against_clean(CLEAN.replace("1234.5", "0"))
        .exits(1)
        .prints("now fails");
}

#[test]
fn alts_logs_are_read_with_their_coarseness_in_mind() {
    let dir = Scratch::new();
    let log = |small| {
        format!(
            "Starting\r\nsz 0x1000 \treg {small} \tdereg 8\r\n[7] sz 0x2000 \treg {small} \tdereg 8\r\n"
        )
    };
    for small in [1, 2, 9] {
        dir.write(&format!("{small}.log"), log(small));
    }
    dir.mrbench("compare 1.log 2.log").exits(3);
    dir.mrbench("compare 1.log 9.log")
        .exits(1)
        .prints("plain reg, 4 KiB to 8 KiB: 9.00 times slower");
    dir.write("cut.log", "sz 0x1000 \treg 3 \tdereg 8\nsz 0x2000 \treg 3");
    dir.mrbench("compare 1.log cut.log").exits(2).says("line 2");
}

#[test]
fn newer_formats_and_huge_files_are_refused() {
    let dir = Scratch::new();
    dir.write("run/summary.csv", CLEAN);
    dir.write("run/environment.csv", "key,value\nformat,2\n");
    for side in ["run", "run/summary.csv"] {
        dir.mrbench(&format!("compare {side} {side}"))
            .exits(2)
            .says("format 2")
            .says("upgrade");
    }
    dir.mrbench("compare /dev/zero /dev/zero")
        .exits(2)
        .says("limit of 64 MiB");
}

#[test]
fn damaged_files_never_panic() {
    let dir = Scratch::new();
    Synthetic {
        rounds: 4,
        ..Synthetic::default()
    }
    .write(&dir, "good");
    Synthetic {
        rounds: 4,
        ..Synthetic::default()
    }
    .write(&dir, "bad");
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..60 {
        let name = ["summary", "summary", "samples", "environment"][random.usize(..4)];
        let good = dir.read(&format!("good/{name}.csv"));
        let at = random.usize(..good.len());
        let junk = [
            "\"",
            ",",
            "\n",
            "e18",
            "e-300",
            "0",
            "µ",
            "\0",
            "99999999999999999999",
        ][random.usize(..9)];
        dir.write(
            &format!("bad/{name}.csv"),
            format!(
                "{}{junk}{}",
                &good[..at],
                &good[(at + random.usize(..9)).min(good.len())..]
            ),
        );
        assert!((0..=3).contains(&dir.mrbench("compare good bad").code));
        assert!([0, 2].contains(&dir.mrbench("report good bad").code));
        dir.write(&format!("bad/{name}.csv"), good);
    }
}

#[test]
fn the_recorded_runs_open_whole() {
    let dir = Scratch::new();
    std::os::unix::fs::symlink(
        concat!(env!("CARGO_MANIFEST_DIR"), "/results/recorded"),
        dir.path("recorded"),
    )
    .unwrap();
    for run in ["recorded/soft-roce", "recorded/io-uring"] {
        let done = dir.mrbench(&format!("compare {run} {run} --format json"));
        let done = done.exits(0);
        assert_eq!(
            (
                done.json()["cells"].as_array().unwrap().len(),
                done.err.as_str()
            ),
            (dir.rows(run, "status=ok").len(), "")
        );
    }
    dir.mrbench("report recorded/kernels -o kernels.svg")
        .exits(0);
    assert!(dir.read("kernels.svg").contains("relative to 6.1."));
}

#[test]
fn a_record_that_went_through_a_spreadsheet_has_the_same_options() {
    let dir = Scratch::with_released_runs();
    dir.write("saved/summary.csv", dir.read("sweep-a/summary.csv"));
    let record = dir.read("sweep-a/environment.csv");
    dir.write(
        "saved/environment.csv",
        record.replace(",false", ",FALSE").replace(",true", ",TRUE"),
    );
    let found = dir
        .mrbench("compare sweep-a saved --strict --format json")
        .exits(0)
        .json();
    assert_eq!(
        [&found["warnings"], &found["environment_differences"]],
        [&serde_json::json!([]); 2]
    );
    let advice = dir.mrbench("advise sweep-a saved --format json").json();
    assert_eq!(advice["advice"].as_array().unwrap().len(), 1);
}
