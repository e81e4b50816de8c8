//! Values that lie just beside a key, for the types whose comparisons hold no surprises.

use bson::{Binary, Bson, DateTime, oid::ObjectId};

use crate::connection::as_f64;

/// A value above `value`, with few or none between the two.
pub fn just_above(value: &Bson) -> Option<Bson> {
    match value {
        Bson::String(text) => Some(format!("{text}\0").into()),
        Bson::DateTime(date) => {
            Some(DateTime::from_millis(date.timestamp_millis().checked_add(1)?).into())
        }
        Bson::ObjectId(id) => {
            let mut bytes = id.bytes();
            let last_to_carry = bytes.iter().rposition(|&byte| byte < u8::MAX)?;
            bytes[last_to_carry] += 1;
            bytes[last_to_carry + 1..].fill(0);
            Some(ObjectId::from_bytes(bytes).into())
        }
        number => Some(finite(number)?.next_up().into()),
    }
}

/// A value below `value`, with few or none between the two.
pub fn just_below(value: &Bson) -> Option<Bson> {
    match value {
        Bson::String(text) => {
            let mut below = text.clone();
            if let Some(earlier) = ('\0'..below.pop()?).next_back() {
                below.extend([earlier, char::MAX]);
            }
            Some(below.into())
        }
        Bson::DateTime(date) => {
            Some(DateTime::from_millis(date.timestamp_millis().checked_sub(1)?).into())
        }
        Bson::ObjectId(id) => {
            let mut bytes = id.bytes();
            decrement(&mut bytes)?;
            Some(ObjectId::from_bytes(bytes).into())
        }
        Bson::Binary(binary) => {
            let mut bytes = binary.bytes.clone();
            decrement(&mut bytes)?;
            Some(Binary { subtype: binary.subtype, bytes }.into())
        }
        number => Some(finite(number)?.next_down().into()),
    }
}

fn finite(value: &Bson) -> Option<f64> {
    as_f64(value).filter(|number| number.is_finite())
}

/// Subtracts 1 from a big-endian number, unless it is 0.
fn decrement(bytes: &mut [u8]) -> Option<()> {
    let last_to_borrow = bytes.iter().rposition(|&byte| byte > 0)?;
    bytes[last_to_borrow] -= 1;
    bytes[last_to_borrow + 1..].fill(u8::MAX);
    Some(())
}

#[cfg(test)]
mod tests {
    use bson::doc;
    use proptest::{prelude::*, test_runner::RngSeed};
    use shardmill_common::key;

    use super::*;

    fn values() -> impl Strategy<Value = Bson> {
        prop_oneof![
            any::<i64>().prop_map(Bson::from),
            any::<f64>().prop_map(Bson::from),
            any::<String>().prop_map(Bson::from),
            any::<i64>().prop_map(|time| DateTime::from_millis(time).into()),
            any::<[u8; 12]>().prop_map(|bytes| ObjectId::from_bytes(bytes).into()),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn neighbours_lie_on_their_side(value in values()) {
            let place = |value: &Bson| key::encoded_tuple(&doc! {"": value}).unwrap();
            prop_assert!(just_above(&value).is_none_or(|above| place(&above) > place(&value)));
            prop_assert!(just_below(&value).is_none_or(|below| place(&below) < place(&value)));
        }
    }
}
