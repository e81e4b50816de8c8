//! Tells from a stage's words whether it is a sort, a join, a union or none of them.

use super::draft::{Draft, SOURCES};
use crate::{
    Failure, Result,
    job::{Join, Method, NARROWING, Side, Sort, order::sort_fields},
    settings::values,
};

#[derive(Clone, Copy)]
enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

const JOIN_KINDS: [(&str, JoinKind); 4] = [
    ("inner", JoinKind::Inner),
    ("left", JoinKind::Left),
    ("right", JoinKind::Right),
    ("full", JoinKind::Full),
];

pub fn parse(draft: &Draft, has_code: bool) -> Result<Method> {
    draft.refuse(&["key", "broadcast"], "belongs to a side")?;
    let fields = draft.get("sort", sort_fields)?;
    let limit = draft.get("limit", |text| values::count_in(text, 0, i64::MAX as u64))?;
    if fields.is_some() || limit.is_some() {
        if has_code || !draft.sides.is_empty() {
            return Err(Failure::settings(
                "sort and limit need a stage of their own, with no code or sides",
            ));
        }
        return Ok(Method::Sort(Sort { fields: fields.unwrap_or_default(), limit }));
    }

    let names = draft.side_names()?;
    let kind = draft.get("join", |text| values::one_of(text, &JOIN_KINDS))?;
    let reads = draft.has(&SOURCES) || draft.has(&NARROWING) || !draft.names("from").is_empty();
    if reads && !names.is_empty() {
        return Err(Failure::settings("it has sides, so its inputs and their filters go in those"));
    }
    if let Some(kind) = kind {
        return join(draft, &names, kind, has_code).map(Method::Join);
    }
    for side in draft.sides.values() {
        side.refuse(&["broadcast"], "needs a join")?;
    }
    Ok(if names.is_empty() { Method::Plain } else { Method::Union })
}

fn join(draft: &Draft, names: &[&str], kind: JoinKind, has_code: bool) -> Result<Join> {
    if names.len() < 2 || names.iter().any(|name| ["_id", "key"].contains(name)) {
        return Err(Failure::settings(
            "a join needs two or more sides, named anything but _id and key",
        ));
    }
    let mut sides = Vec::new();
    for (position, &name) in names.iter().enumerate() {
        let is_required = match kind {
            JoinKind::Inner => true,
            JoinKind::Left => position == 0,
            JoinKind::Right => position == names.len() - 1,
            JoinKind::Full => false,
        };
        let is_broadcast = draft.sides[name].get("broadcast", values::boolean)?;
        sides.push(Side { name: name.into(), is_required, is_broadcast });
    }
    let join = Join { sides };
    for (position, side) in join.sides.iter().enumerate() {
        if side.is_broadcast == Some(true) && (has_code || !join.can_broadcast(position)) {
            return Err(Failure::settings(
                "broadcast needs two sides and no reducer, and cannot keep the unmatched \
                 documents of the broadcast side",
            ));
        }
    }
    Ok(join)
}
