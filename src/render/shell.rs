//! Wrapping a command over several lines, so that a shell still reads it as one.

use itertools::Itertools;

const INDENT: &str = "    ";
/// Long words are cut into pieces of this length. It leaves room for the indent and quotes at any width.
const PIECE: usize = 16;

pub fn shell_lines(command: &str, width: usize) -> String {
    let mut lines = vec![String::from(INDENT)];
    for (index, word) in shlex::split(command).unwrap_or_default().iter().enumerate() {
        let quoted = quote(word);
        let is_too_long = quoted.len() + INDENT.len() + 4 > width;
        let characters = word.chars().collect_vec();
        let pieces = match is_too_long {
            true => characters
                .chunks(PIECE)
                .map(|piece| quote(&String::from_iter(piece)))
                .collect(),
            false => vec![quoted],
        };
        for (place, piece) in pieces.into_iter().enumerate() {
            let line = lines.last_mut().expect("there is one to begin with");
            if index > 0 && place == 0 {
                line.push(' ');
            }
            if line.len() + piece.len() + 2 <= width {
                *line += &piece;
            } else {
                // The rest of a word is not indented, because a space would end the word.
                lines.push(if place == 0 {
                    format!("{INDENT}  {piece}")
                } else {
                    piece
                });
            }
        }
    }
    lines.join("\\\n") + "\n"
}

/// Quotes a word. A list with commas is left bare to be readable, and so is the name in `NAME=value`, which would not work
/// in quotes.
fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+./:,=@%".contains(c);
    match word.split_once('=') {
        _ if !word.is_empty() && word.chars().all(is_plain) => word.into(),
        Some((name, value)) if name.chars().all(is_plain) => format!("{name}={}", quote(value)),
        _ => shlex::try_quote(word).unwrap_or_default().into(),
    }
}

#[test]
fn a_shell_reads_the_same_words() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..300 {
        let words = (0..random.u8(1..12)).map(|_| {
            let letters = (0..random.u8(..90))
                .filter_map(|_| random.choice("aaaaaaaaa/-= $;'".chars().collect_vec()));
            letters.collect::<String>()
        });
        let words = words.collect_vec();
        let lines = shell_lines(
            &shlex::try_join(words.iter().map(String::as_str)).unwrap(),
            72,
        );
        assert!(lines.lines().all(|line| line.len() <= 72), "{lines}");
        let script = format!("printf '<%s>' {lines}");
        let read = std::process::Command::new("sh")
            .args(["-c", &script])
            .output()
            .unwrap();
        assert_eq!(
            String::from_utf8_lossy(&read.stdout),
            words.iter().map(|word| format!("<{word}>")).join("")
        );
    }
}
