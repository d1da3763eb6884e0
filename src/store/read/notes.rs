//! A row's notes. The column `note` has all of them as text, and three other columns have those that decide anything.

use crate::model::{Note, Profiler};

/// The arguments are the columns `note`, `flags`, `kernel_state` and `limit`.
pub fn of_columns(note: &str, flags: &str, states: &str, limit: &str) -> Vec<Note> {
    let parts = |text: &str| -> Vec<String> {
        let parts = text.split(Note::SEPARATOR).filter(|it| !it.is_empty());
        parts.map(String::from).collect()
    };
    let limit = (!limit.is_empty()).then(|| Note::Limit(limit.into()));
    let flags = parts(flags).into_iter().map(Note::Flag);
    let mut typed: Vec<_> = flags
        .chain(parts(states).into_iter().map(Note::State))
        .collect();
    // A limit may itself hold the separator.
    let rest = limit.iter().fold(note.to_owned(), |note, it| {
        note.replace(&it.to_string(), "")
    });
    let notes = parts(&rest).into_iter().map(|text| {
        let place = typed.iter().position(|it| it.to_string() == text);
        place.map_or(Note::Remark(text), |place| typed.remove(place))
    });
    let notes: Vec<_> = notes.collect();
    notes.into_iter().chain(typed).chain(limit).collect()
}

/// For a file without those three columns, in which a note's first word gives its kind.
pub fn migrated(note: &str) -> Vec<Note> {
    let parts = || note.split(Note::SEPARATOR);
    let flags = parts().filter(|it| it.starts_with("--") || it.starts_with(Profiler::MARK));
    let states = parts().filter_map(|it| it.strip_prefix(Note::STATE_PREFIX));
    let from_limit = parts().skip_while(|it| !it.starts_with(Note::LIMIT_PREFIX));
    let [flags, states, limit] = [
        flags.collect::<Vec<_>>(),
        states.collect(),
        from_limit.collect(),
    ]
    .map(|it| it.join(Note::SEPARATOR));
    of_columns(
        note,
        &flags,
        &states,
        limit.trim_start_matches(Note::LIMIT_PREFIX),
    )
}

#[test]
fn each_kind_of_note_is_told_apart() {
    let expected = [
        Note::Flag("--cold".into()),
        Note::Remark("a".into()),
        Note::State("s".into()),
        Note::Limit("b; c".into()),
    ];
    let note = "--cold; a; state: s; limit: b; c";
    assert_eq!(of_columns(note, "--cold", "s", "b; c"), expected);
    assert_eq!(migrated(note), expected);
    assert_eq!(migrated(""), []);
    assert_eq!(
        of_columns("--x is wrong", "", "", ""),
        [Note::Remark("--x is wrong".into())]
    );
}
