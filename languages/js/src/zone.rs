//! Gives a script's dates another time zone than UTC, which is that of the process.

use jiff::{
    Timestamp,
    tz::{Offset, TimeZone},
};
use rquickjs::{Ctx, Object, function::Func};

use crate::engine;

/// Parts of the names of what depends on the time zone.
const LOCAL_TIME: &str = "etDate etDay etFullYear etHours etMinutes etMonth etYear \
                          getTimezoneOffset Date( Date.parse DateString TimeString toLocaleString";

pub fn parse(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name).map_err(|_| "expected the name of a time zone, such as Europe/Paris".into())
}

/// It errs on the side of yes.
pub fn may_use_local_time(source: &str) -> bool {
    LOCAL_TIME.split(' ').any(|call| source.contains(call))
}

pub fn install(ctx: &Ctx, zone: &TimeZone) -> rquickjs::Result<()> {
    let host = Object::new(ctx.clone())?;
    let [for_offsets, for_names, for_clocks] = [zone.clone(), zone.clone(), zone.clone()];
    host.set("offsetAt", Func::from(move |time: f64| offset_at(&for_offsets, time).seconds()))?;
    let name_at =
        move |time: f64| for_names.to_offset_info(instant(time)).abbreviation().to_owned();
    host.set("nameAt", Func::from(name_at))?;
    host.set("offsetOfClock", Func::from(move |clock: f64| offset_of_clock(&for_clocks, clock)))?;

    engine::prelude(ctx, include_str!("zone.js"))?.call((host,))
}

pub fn offset_at(zone: &TimeZone, milliseconds: f64) -> Offset {
    zone.to_offset(instant(milliseconds))
}

/// In seconds. A time that the clocks skip or repeat is taken by the offset from before they changed.
pub fn offset_of_clock(zone: &TimeZone, clock: f64) -> f64 {
    let as_utc = instant(clock);
    let meant = zone.to_timestamp(TimeZone::UTC.to_datetime(as_utc)).unwrap_or(as_utc);
    as_utc.duration_since(meant).as_secs_f64()
}

/// Zones are known only for the years up to 9999, in either direction.
fn instant(milliseconds: f64) -> Timestamp {
    let nearest_end = if milliseconds < 0.0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_millisecond(milliseconds as i64).unwrap_or(nearest_end)
}
