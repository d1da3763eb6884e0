//! Users' text stays text, in HTML, SVG, Markdown and LaTeX.

use crate::sys::console::printable;

/// Escapes text for HTML and SVG.
pub fn markup(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// Escapes what Markdown would act on. An underscore inside a word is harmless, and stays
/// readable where the text is pasted into a commit message.
pub fn markdown(text: &str) -> String {
    let chars: Vec<char> = printable(text).trim().chars().collect();
    let mut escaped = String::new();
    let number = chars.iter().take_while(|c| c.is_ascii_digit()).count();
    for (at, &c) in chars.iter().enumerate() {
        let word = |at: usize| chars.get(at).is_some_and(|c| c.is_alphanumeric());
        let special = match c {
            '\\' | '`' | '*' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '#' | '$' | '@' => true,
            '_' => !(at > 0 && word(at - 1) && word(at + 1)),
            '-' | '+' | '=' => at == 0 && chars.len() > 1 && !word(1),
            '.' | ')' => at > 0 && at == number && !word(at + 1),
            _ => false,
        };
        escaped.extend(special.then_some('\\').into_iter().chain([c]));
    }
    escaped
}

/// Escapes text for pdfLaTeX without packages. A letter that its fonts lack becomes a question mark.
pub fn latex(text: &str) -> String {
    let escaped = |c: char| match c {
        '#' | '$' | '%' | '&' | '_' | '{' | '}' => format!("\\{c}"),
        // These would continue the end of the line before, or join their neighbours.
        '[' | ']' | '*' | '`' => format!("{{{c}}}"),
        '^' | '~' => format!("\\{c}{{}}"),
        '<' | '>' | '|' => format!("${c}$"),
        '\\' => r"$\backslash$".into(),
        'µ' => r"$\mu$".into(),
        '–' => "--".into(),
        'Ð' | 'Þ' | 'ð' | 'þ' => "?".into(),
        ' '..='~' | 'À'..='ÿ' => c.into(),
        _ => "?".into(),
    };
    let text = printable(text).replace("--", "-\0-");
    text.split('\0')
        .map(|part| part.chars().map(escaped).collect::<String>())
        .collect::<Vec<_>>()
        .join("{}")
}
