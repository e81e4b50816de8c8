//! Uses a reducer on part of a key's values, and tests that this changes nothing.
//!
//! An unsharded server calls reduce once for each key, so a job that counts by `values.length` works
//! there. Combining would silently turn it into a wrong one.

use bson::RawBsonRef;
use shardmill_common::{Failure, FailureKind, Result, datum::Datum, job::Combine, key};

use super::{Abilities, Runtime, Terms, ValueStream};

/// Doubles agree if they differ by this share of their size.
const TOLERANCE: f64 = 1e-9;
/// A sum near zero keeps the rounding errors of its terms, so it may also differ by this share of those.
const CANCELLATION: f64 = 1e-13;
/// Small values take many times more room as JavaScript objects than as bytes.
const SWELLING: usize = 4;

#[derive(Clone, Copy)]
pub struct Combiner {
    /// Nobody has vouched for the reducer, so it is tested, and a throw may be the fault of combining.
    is_on_trial: bool,
    /// What may be added up without calling the reducer.
    pub adds: Option<Terms>,
}

impl Combiner {
    pub fn choose(setting: Combine, abilities: Abilities, shortcuts: bool) -> Option<Self> {
        let adds = abilities.adds.filter(|_| shortcuts);
        match (setting, abilities.combines) {
            (Combine::Never, _) | (_, Some(false)) => None,
            (Combine::Always, _) | (_, Some(true)) => Some(Self { is_on_trial: false, adds }),
            (Combine::Auto, None) => Some(Self { is_on_trial: true, adds }),
        }
    }

    /// Reduces values that are, or will be, only part of a key's. `test` asks for the test if one is due at all.
    pub fn combine(
        self,
        runtime: &mut dyn Runtime,
        key: Datum,
        values: &[u8],
        test: bool,
    ) -> Result<Vec<u8>> {
        let is_sum = self.adds.is_some() && Datum::all(values).all(|value| runtime.is_term(value));
        let mut reduce = |parts: &[&[u8]]| runtime.reduce(key, &mut Parts(parts.iter()));
        if !self.is_on_trial || is_sum {
            return reduce(&[values]);
        }
        let problem = match reduce(&[values])
            .and_then(|whole| Ok((!test || passes(&mut reduce, values, &whole)?, whole)))
        {
            Ok((true, whole)) => return Ok(whole),
            Ok((false, _)) => "gives another result",
            Err(failure) if failure.kind == FailureKind::JobCode => "throws",
            Err(failure) => return Err(failure),
        };
        Err(Failure::new(
            FailureKind::NotCombinable,
            format!("reduce {problem} when it takes the values of the key {key} in parts"),
        ))
    }

    /// Reduces all of a key's values, in several calls if they take more than `limit_bytes`.
    pub fn reduce(
        self,
        runtime: &mut dyn Runtime,
        key: Datum,
        values: &mut dyn ValueStream,
        limit_bytes: usize,
    ) -> Result<Vec<u8>> {
        let (mut gathered, mut folded_bytes) = (Vec::new(), 0);
        while let Some(chunk) = values.next_chunk()? {
            if gathered.len() >= (limit_bytes / SWELLING).max(2 * folded_bytes) {
                gathered = self.combine(runtime, key, &gathered, true)?;
                folded_bytes = gathered.len();
            }
            gathered.extend_from_slice(chunk);
        }
        // `"a" + 1 + 1` is not `"a" + 2`.
        let has =
            |is_term: bool| Datum::all(&gathered).any(|value| runtime.is_term(value) == is_term);
        if self.is_on_trial
            && self.adds.is_some()
            && values.had_partials()
            && has(false)
            && has(true)
        {
            let problem = format!("reduce adds numbers to other values under the key {key}");
            return Err(Failure::new(FailureKind::NotCombinable, problem));
        }
        if folded_bytes > 0 || values.had_partials() {
            // Each map saw values that may all have been alike. Here, those of different maps meet.
            self.combine(runtime, key, &gathered, true)
        } else {
            runtime.reduce(key, &mut Some(&gathered[..]))
        }
    }
}

struct Parts<'a>(std::slice::Iter<'a, &'a [u8]>);

impl ValueStream for Parts<'_> {
    fn next_chunk(&mut self) -> Result<Option<&[u8]>> {
        Ok(self.0.next().copied())
    }
}

/// Whether `reduce`, which gave `whole` for `values`, gives the same when it takes them in parts.
fn passes(
    reduce: &mut impl FnMut(&[&[u8]]) -> Result<Vec<u8>>,
    values: &[u8],
    whole: &[u8],
) -> Result<bool> {
    let same = |a: &[u8], b: &[u8]| -> Result<bool> {
        if a == b {
            return Ok(true);
        }
        let terms = Datum::all(values).map(Datum::value).collect::<Result<Vec<_>>>()?;
        Ok(agree(Datum::first(a)?.value()?, Datum::first(b)?.value()?, &terms))
    };
    // One that turns numbers into a verdict may agree with itself on every small part, and still not on the whole.
    let kind = |value: Datum| value.value().map(key::rank).ok();
    let keeps_its_type =
        Datum::all(values).any(|value| kind(value) == Datum::first(whole).ok().and_then(kind));
    if !keeps_its_type || !same(whole, &reduce(&[whole])?)? {
        return Ok(false);
    }
    let a = Datum::first(values)?.as_bytes();
    let count = Datum::all(values).count();
    if count < 2 {
        return Ok(true);
    }
    // A plain mean survives equal values, so `b` differs from `a` if any value does.
    let b = Datum::all(values).map(Datum::as_bytes).find(|value| *value != a).unwrap_or(a);
    let doubled = reduce(&[a, a])?;
    if !same(&reduce(&[a, a, b])?, &reduce(&[&doubled, b])?)? {
        return Ok(false);
    }
    // A mode or a median may give `a` both times there.
    if a != b {
        let doubled = reduce(&[b, b])?;
        if !same(&reduce(&[a, b, b])?, &reduce(&[a, &doubled])?)? {
            return Ok(false);
        }
    }
    let (few, many) = values.split_at(
        Datum::all(values).take(count.div_ceil(3)).map(|value| value.as_bytes().len()).sum(),
    );
    let (few, many) = (reduce(&[few])?, reduce(&[many])?);
    same(whole, &reduce(&[&few, &many])?)
}

/// Whether two results are the same but for rounding. `terms` are the values at the same place in the inputs.
fn agree(a: RawBsonRef, b: RawBsonRef, terms: &[RawBsonRef]) -> bool {
    match (a, b) {
        (RawBsonRef::Double(a), RawBsonRef::Double(b)) => {
            let size_of_terms: f64 =
                terms.iter().filter_map(|term| term.as_f64()).map(f64::abs).sum();
            let allowed = (TOLERANCE * a.abs().max(b.abs())).max(CANCELLATION * size_of_terms);
            a == b
                || (a.is_nan() && b.is_nan())
                || (allowed.is_finite() && (a - b).abs() <= allowed)
        }
        (RawBsonRef::Document(_), RawBsonRef::Document(_))
        | (RawBsonRef::Array(_), RawBsonRef::Array(_)) => {
            let (a, b) = (fields(a), fields(b));
            let agree_on =
                |((name, a), (other_name, b)): (&(&str, RawBsonRef), &(&str, RawBsonRef))| {
                    let terms = || {
                        terms
                            .iter()
                            .flat_map(|term| fields(*term))
                            .filter(|(term, _)| term == name)
                            .map(|(_, term)| term)
                    };
                    name == other_name
                        && (agree(*a, *b, &[]) || agree(*a, *b, &terms().collect::<Vec<_>>()))
                };
            a.len() == b.len() && a.iter().zip(&b).all(agree_on)
        }
        _ => a == b,
    }
}

fn fields(value: RawBsonRef<'_>) -> Vec<(&str, RawBsonRef<'_>)> {
    let elements = match value {
        RawBsonRef::Document(document) => document.iter_elements(),
        RawBsonRef::Array(array) => array.iter_elements(),
        _ => return Vec::new(),
    };
    elements
        .flatten()
        .filter_map(|element| Some((element.key().as_str(), element.value().ok()?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use bson::rawbson;
    use shardmill_common::datum;

    use super::*;
    use crate::runtime::js::tests::load;

    fn verdict(body: &str, values: bson::RawBson) -> Result<()> {
        let mut runtime =
            load(&format!("function map() {{}} function reduce(key, v) {{ {body} }}"))?;
        let mut data = Vec::new();
        values
            .as_array()
            .unwrap()
            .into_iter()
            .for_each(|value| datum::write(value.unwrap(), &mut data));
        Combiner { is_on_trial: true, adds: None }
            .combine(&mut runtime, Datum::first(&data)?, &data, true)
            .map(drop)
    }

    #[test]
    fn reducers_that_cannot_take_their_own_output_are_caught() {
        for body in [
            "return v.length",
            "return Array.avg(v)",
            "return new Set(v).size",
            "return v.sort()[v.length >> 1]",
            "return {all: v}",
            "return v.length > 5000 ? 'many' : 'few'",
            "return 2 * Array.sum(v)",
            "return v.map(n => n.toFixed(1)).join()",
            "return v.length > 5 ? -1 : Array.sum(v)",
        ] {
            let failure = verdict(body, rawbson!([5, 5, 1, 9, 2, 7, 3, 8])).unwrap_err();
            assert_eq!(failure.kind, FailureKind::NotCombinable, "{body}");
        }
    }

    #[test]
    fn sound_reducers_pass_despite_rounding() {
        for body in
            ["return Array.sum(v)", "return Math.max(...v)", "return v[0]", "return v.join()"]
        {
            let values = if body.contains("join") {
                rawbson!(["a", "b", "c"])
            } else {
                rawbson!([0.1, 0.2, 0.3, -0.6, 1e-3, -1e-3])
            };
            assert_eq!(verdict(body, values), Ok(()), "{body}");
        }
        let sums = rawbson!([{"sum": 0.1}, {"sum": 0.2}, {"sum": -0.3}]);
        assert_eq!(verdict("return {sum: Array.sum(v.map(part => part.sum))}", sums), Ok(()));
    }
}
