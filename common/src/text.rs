//! Small helpers for messages.

/// `text`, cut to `limit` characters.
pub fn shortened(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// `1 split`, `2 splits`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Text that may be a mistyped or misplaced URI, without what may be its login.
pub fn without_login(text: &str) -> String {
    match text.split_once(':').and_then(|(start, rest)| Some((start, rest.rsplit_once('@')?.1))) {
        Some((start, after_login)) => format!("{start}:…@{}", after_login.split('?').next().unwrap_or_default()),
        None => text.to_owned(),
    }
}
