//! Small helpers for messages.

/// `text`, cut to `limit` characters.
pub fn shortened(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The one of `known` that is spelt most like `word`, in any letter case, after the number of edits
/// between them.
pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<(usize, &'a str)> {
    let word = shortened(word, 100).to_lowercase();
    known.map(|known| (strsim::damerau_levenshtein(&word, &known.to_lowercase()), known)).min()
}

/// `1 split`, `2 splits`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Text that may be a mistyped or misplaced URI, without what may be its login.
pub fn without_login(text: &str) -> String {
    if let Some((start, rest)) = text.split_once(':')
        && let Some((_, after_login)) = rest.rsplit_once('@')
    {
        let place = after_login.split('?').next().unwrap_or_default();
        return format!("{start}:…@{place}");
    }
    text.to_owned()
}

/// Any text, without the logins and options of the URIs in it.
pub fn without_secrets(text: &str) -> String {
    let ends_uri = |letter: char| letter.is_whitespace() || "\"'`".contains(letter);
    // JSON may escape slashes.
    let text = text.replace(r":\/\/", "://");
    let mut pieces = text.split("://");
    let mut shown = pieces.next().unwrap_or_default().to_owned();
    for mut piece in pieces {
        shown += "://";
        // A password may hold anything but `@`, and a URI does not span lines.
        let line = piece.lines().next().unwrap_or_default();
        if let Some(login_end) = line.rfind('@') {
            shown += "…";
            piece = &piece[login_end..];
        }
        let (uri, after) = piece.split_at(piece.find(ends_uri).unwrap_or(piece.len()));
        match uri.split_once('?') {
            Some((place, _)) => shown += &format!("{place}?…"),
            None => shown += uri,
        }
        shown += after;
    }
    shown
}
