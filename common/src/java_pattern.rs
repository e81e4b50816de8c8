//! Rewrites a Java pattern for `fancy_regex`, where the same spelling would mean something else.

const POSIX_CLASSES: [&str; 13] = [
    "Lower", "Upper", "ASCII", "Alpha", "Digit", "Alnum", "Punct", "Graph", "Print", "Blank",
    "Cntrl", "XDigit", "Space",
];

pub fn translated(java: &str) -> String {
    // Java's classes are ASCII unless this flag is given. Here, the flag would make repetition
    // lazy.
    let (mut rest, is_unicode) =
        java.strip_prefix("(?U)").map_or((java, false), |rest| (rest, true));
    let mut out = String::new();
    let mut depth = 0;
    let plain = |letter: char| format!(r"\x{{{:x}}}", u32::from(letter));
    while let Some(letter) = take(&mut rest) {
        match (letter, (letter == '\\').then(|| take(&mut rest)).flatten()) {
            (_, Some('Q')) => {
                let quoted;
                (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
                out.extend(quoted.chars().map(plain));
            }
            (_, Some(escaped)) if !escaped.is_ascii_alphanumeric() => out += &plain(escaped),
            (_, Some(escaped)) => match class(escaped, &mut rest, is_unicode) {
                Some(members) => {
                    out += &format!(
                        "[{}{members}]",
                        if escaped.is_ascii_uppercase() { "^" } else { "" }
                    );
                    // A class begins no range.
                    out.extend((depth > 0 && rest.starts_with('-')).then_some('\\'));
                }
                None => out.extend(['\\', escaped]),
            },
            ('~', _) => out += &plain(letter),
            _ => {
                depth = (depth + i32::from(letter == '[') - i32::from(letter == ']')).max(0);
                out.push(letter);
            }
        }
    }
    out
}

fn take(rest: &mut &str) -> Option<char> {
    let first = rest.chars().next()?;
    *rest = &rest[first.len_utf8()..];
    Some(first)
}

/// The members of the class that an escaped letter begins. A name after it is taken off `rest`.
fn class(letter: char, rest: &mut &str, is_unicode: bool) -> Option<String> {
    Some(match letter.to_ascii_lowercase() {
        lower @ ('w' | 'd' | 's') if is_unicode => format!(r"\{lower}"),
        'w' => "[:word:]".into(),
        'd' => "[:digit:]".into(),
        's' => "[:space:]".into(),
        'h' => r"\t\p{Zs}\x{180e}".into(),
        'v' => r"\n-\r\x{85}\x{2028}\x{2029}".into(),
        'p' if !is_unicode => {
            let (name, after) = rest
                .strip_prefix('{')?
                .split_once('}')
                .filter(|it| POSIX_CLASSES.contains(&it.0))?;
            *rest = after;
            format!("[:{}:]", name.to_lowercase())
        }
        _ => return None,
    })
}
