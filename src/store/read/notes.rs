//! Format 1 keeps all of a row's notes in one column. This is the only place that takes it apart.

use crate::model::{Note, Profiler};

pub fn parse(mut column: &str) -> Vec<Note> {
    let mut notes = Vec::new();
    while !column.is_empty() {
        // A limit comes last, and may itself hold the separator.
        if let Some(limit) = column.strip_prefix(Note::LIMIT_PREFIX) {
            notes.push(Note::Limit(limit.into()));
            break;
        }
        let (text, rest) = column.split_once(Note::SEPARATOR).unwrap_or((column, ""));
        notes.push(
            if text.starts_with("--") || text.starts_with(Profiler::MARK) {
                Note::Flag(text.into())
            } else if let Some(state) = text.strip_prefix(Note::STATE_PREFIX) {
                Note::State(state.into())
            } else {
                Note::Remark(text.into())
            },
        );
        column = rest;
    }
    notes
}

#[test]
fn each_kind_of_note_is_told_apart() {
    let expected = [
        Note::Flag("--cold".into()),
        Note::Remark("a".into()),
        Note::State("s".into()),
        Note::Limit("b; c".into()),
    ];
    assert_eq!(parse("--cold; a; state: s; limit: b; c"), expected);
    assert_eq!(parse(""), []);
}
