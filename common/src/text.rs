//! Small helpers for messages.

/// `text`, cut to `limit` characters.
pub fn shortened(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The one of `known` that is spelt most like `word`, in any letter case, after the number of edits between them.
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
    match text.split_once(':').and_then(|(start, rest)| Some((start, rest.rsplit_once('@')?.1))) {
        Some((start, after_login)) => {
            format!("{start}:…@{}", after_login.split('?').next().unwrap_or_default())
        }
        None => text.to_owned(),
    }
}

/// Any text, without the logins and options of the URIs in it.
pub fn without_secrets(text: &str) -> String {
    let mut pieces = text.split("://");
    let before = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(before, |shown, piece| {
        // A password may hold anything but `@`, and a URI does not span lines.
        let line = piece.lines().next().unwrap_or_default();
        let (login, rest) = line.rfind('@').map_or(("", piece), |at| ("…", &piece[at..]));
        let (uri, after) = rest.split_at(
            rest.find(|it: char| it.is_whitespace() || "\"'`".contains(it)).unwrap_or(rest.len()),
        );
        let (place, options) = uri.split_once('?').map_or((uri, ""), |(place, _)| (place, "?…"));
        shown + &format!("://{login}{place}{options}{after}")
    })
}
