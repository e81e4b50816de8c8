//! Which members of a replica set may serve a read, and how to make mongos choose one of them.

use std::{collections::HashMap, time::Duration};

use bson::Document;
use mongodb::options::{ReadPreference, ReadPreferenceOptions};

/// Drivers add their heartbeat interval to a member's lag before comparing it with the limit.
const HEARTBEAT: Duration = Duration::from_secs(10);

type Tags = HashMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SetMember {
    pub address: String,
    pub is_primary: bool,
    pub tags: Tags,
    pub last_write_ms: i64,
}

impl SetMember {
    /// `None` if the member serves no reads.
    pub fn from_hello(address: &str, hello: &Document) -> Option<Self> {
        let is_primary = hello.get_bool("isWritablePrimary").unwrap_or(false);
        if !is_primary && !hello.get_bool("secondary").unwrap_or(false) {
            return None;
        }
        let mut tags = Tags::new();
        for (name, value) in hello.get_document("tags").into_iter().flatten() {
            if let Some(value) = value.as_str() {
                tags.insert(name.clone(), value.into());
            }
        }
        let last_write =
            hello.get_document("lastWrite").and_then(|write| write.get_datetime("lastWriteDate"));
        let last_write_ms = last_write.map_or(0, |date| date.timestamp_millis());
        Some(Self { address: address.into(), is_primary, tags, last_write_ms })
    }

    fn has(&self, tags: &Tags) -> bool {
        tags.iter().all(|(name, value)| self.tags.get(name) == Some(value))
    }
}

fn options(preference: &ReadPreference) -> ReadPreferenceOptions {
    match preference {
        ReadPreference::PrimaryPreferred { options }
        | ReadPreference::Secondary { options }
        | ReadPreference::SecondaryPreferred { options }
        | ReadPreference::Nearest { options } => options.clone().unwrap_or_default(),
        _ => ReadPreferenceOptions::default(),
    }
}

fn tag_sets(options: &ReadPreferenceOptions) -> Vec<Tags> {
    options.tag_sets.clone().filter(|sets| !sets.is_empty()).unwrap_or_else(|| vec![Tags::new()])
}

/// The members among which mongos or a driver would choose.
pub fn eligible<'a>(members: &'a [SetMember], preference: &ReadPreference) -> Vec<&'a SetMember> {
    let options = options(preference);
    let newest_write_ms =
        members.iter().map(|member| member.last_write_ms).max().unwrap_or_default();
    let is_fresh = |member: &SetMember| {
        let lag = Duration::from_millis(newest_write_ms.abs_diff(member.last_write_ms));
        member.is_primary || options.max_staleness.is_none_or(|limit| lag + HEARTBEAT <= limit)
    };
    let fresh: Vec<_> = members.iter().filter(|member| is_fresh(member)).collect();
    let (primary, secondaries): (Vec<_>, Vec<_>) = fresh.iter().partition(|it| it.is_primary);
    let tag_sets = tag_sets(&options);
    let secondaries = tagged(&secondaries, &tag_sets);
    match preference {
        ReadPreference::PrimaryPreferred { .. } if primary.is_empty() => secondaries,
        ReadPreference::Secondary { .. } => secondaries,
        ReadPreference::SecondaryPreferred { .. } if !secondaries.is_empty() => secondaries,
        ReadPreference::Nearest { .. } => tagged(&fresh, &tag_sets),
        _ => primary,
    }
}

/// The first tag set that any candidate has decides.
fn tagged<'a>(candidates: &[&'a SetMember], tag_sets: &[Tags]) -> Vec<&'a SetMember> {
    for tags in tag_sets {
        let matched: Vec<_> = candidates.iter().copied().filter(|it| it.has(tags)).collect();
        if !matched.is_empty() {
            return matched;
        }
    }
    Vec::new()
}

/// A read preference that leads to `member` and to no other of `members`, if there is one.
///
/// A range may be sent to every shard, so the preference must still find a member on the others.
pub fn pin(
    member: &SetMember,
    members: &[SetMember],
    preference: &ReadPreference,
) -> Option<ReadPreference> {
    let given = options(preference);
    let mut by_tags = given.clone();
    by_tags.tag_sets = Some([vec![member.tags.clone()], tag_sets(&given)].concat());
    let with = |options| match preference {
        ReadPreference::Secondary { .. } => ReadPreference::Secondary { options: Some(options) },
        _ => ReadPreference::SecondaryPreferred { options: Some(options) },
    };
    let candidates = if member.is_primary {
        vec![preference.clone(), ReadPreference::Primary]
    } else {
        vec![preference.clone(), with(given), with(by_tags)]
    };
    candidates.into_iter().find(|candidate| eligible(members, candidate) == [member])
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::*;

    fn member(address: &str, tags: &[(&str, &str)], lag_seconds: i64) -> SetMember {
        let tags = tags.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        SetMember {
            address: address.into(),
            is_primary: address == "p",
            tags,
            last_write_ms: -1000 * lag_seconds,
        }
    }

    fn preference(document: Document) -> ReadPreference {
        bson::deserialize_from_document(document).unwrap()
    }

    #[test]
    fn mode_tags_and_staleness_decide_who_may_serve() {
        let members = [
            member("p", &[("dc", "1")], 0),
            member("a", &[("dc", "1")], 100),
            member("b", &[("dc", "2")], 0),
        ];
        for (given, expected) in [
            (doc! {"mode": "primaryPreferred"}, "p"),
            (doc! {"mode": "secondary"}, "ab"),
            (doc! {"mode": "secondary", "maxStalenessSeconds": 90}, "b"),
            (doc! {"mode": "nearest", "tagSets": [{"dc": "3"}, {"dc": "1"}]}, "pa"),
            (doc! {"mode": "secondaryPreferred", "tagSets": [{"dc": "3"}]}, "p"),
        ] {
            let chosen: String = eligible(&members, &preference(given))
                .iter()
                .map(|member| &*member.address)
                .collect();
            assert_eq!(chosen, expected);
        }
    }

    #[test]
    fn a_read_is_pinned_by_role_or_by_a_tag_of_its_own() {
        let nearest = preference(doc! {"mode": "nearest"});
        let pair = [member("p", &[], 0), member("a", &[], 0)];
        assert_eq!(pin(&pair[0], &pair, &nearest), Some(ReadPreference::Primary));
        assert_eq!(
            pin(&pair[1], &pair, &nearest),
            Some(preference(doc! {"mode": "secondaryPreferred"}))
        );

        let three = [member("p", &[], 0), member("a", &[("node", "a")], 0), member("b", &[], 0)];
        let by_tag =
            preference(doc! {"mode": "secondaryPreferred", "tagSets": [{"node": "a"}, {}]});
        assert_eq!(pin(&three[1], &three, &nearest), Some(by_tag));
        assert_eq!(pin(&three[2], &three, &nearest), None);
    }
}
