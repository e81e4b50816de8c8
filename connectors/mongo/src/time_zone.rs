//! The time zone in which the server runs JavaScript. Nothing but JavaScript will tell it.

use bson::doc;

use crate::{clients::Clients, input::MongoInput, reader::Reader};

/// Some zones are on UTC for half of the year.
const ZONE_UNLESS_UTC: &str = "function () {
    const year = new Date().getUTCFullYear();
    const days = [0, 6].map((month) => new Date(Date.UTC(year, month)));
    const day = days.find((it) => it.getTimezoneOffset() !== 0);
    return day ? day.toTimeString().slice(9) : null;
}";

/// `None` also if the server runs no JavaScript, since no job can then have come from it.
pub async fn of_server(clients: &Clients, input: &MongoInput) -> Option<String> {
    let zone = doc! {"$function": {"body": ZONE_UNLESS_UTC, "args": [], "lang": "js"}};
    // The first stage gives one document on each shard, and reads none.
    let ask = doc! {
        "aggregate": &input.uri.collection,
        "pipeline": [{"$collStats": {}}, {"$project": {"zone": zone}}],
        "cursor": {},
    };
    let reader = Reader::preferred(&clients.for_reading(input).await.ok()?).await.ok()?;
    let answers = reader.all(ask).await.ok()?;
    answers.iter().find_map(|answer| answer.get_str("zone").ok().map(Into::into))
}
