//! The symbols that a proof computes with, and the places that hold them.

use std::collections::BTreeMap;

use shardmill_languages::FoldOperation;

use crate::analysis::tree::Variable;

/// What is taken of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part<'a> {
    Whole,
    Field(&'a str),
    /// The field that a loop over its names has come to.
    EachField,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Symbolic<'a> {
    /// Anything at all, with which nothing may be done.
    Unknown,
    Number(f64),
    Object(usize),
    /// An array with this part of each value.
    Values(Part<'a>),
    /// How many values there are.
    Count,
    /// Of the first value.
    First(Part<'a>),
    /// Of all values.
    Total(FoldOperation, Part<'a>),

    // The rest have a meaning only within a loop.
    /// Of the value that the loop has come to.
    Current(Part<'a>),
    /// That value's position.
    Position,
    /// An array of the names of that value's fields.
    Names,
    /// The one of those that an inner loop has come to.
    Name,
    /// What a place held when this round began.
    Carried(Place<'a>),
    /// The same, or else `undefined` if the place has not been set yet.
    CarriedIfAny(Place<'a>),
    /// The operation on what the place held, and on this part of the current value.
    Advanced(Place<'a>, FoldOperation, Part<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place<'a> {
    Variable(Variable<'a>),
    Property(usize, Part<'a>),
    /// What `values.reduce` passes from call to call.
    Accumulator,
}

#[derive(Default)]
pub struct Memory<'a> {
    places: BTreeMap<Place<'a>, Symbolic<'a>>,
    objects: usize,
    /// Once the first value has been changed, the values can no longer be gone through.
    has_changed_a_value: bool,
    round: Option<Round<'a>>,
    /// [`Self::FIRST`] has come to stand for another object than `values[0]`.
    pub is_first_replaced: bool,
    /// Within a loop over names: what each place held before it.
    outside_names: Option<BTreeMap<Place<'a>, Symbolic<'a>>>,
    /// How many places have been set.
    pub writes: usize,
}

/// The one round of a loop that stands for all.
struct Round<'a> {
    skips_first: bool,
    /// What each place that it has set held before.
    before: BTreeMap<Place<'a>, Option<Symbolic<'a>>>,
}

impl<'a> Memory<'a> {
    /// The first value, where it is used as an object.
    pub const FIRST: usize = 0;

    pub fn new_object(&mut self) -> usize {
        self.objects += 1;
        self.objects
    }

    pub fn fields(&self, object: usize) -> Vec<(Part<'a>, Symbolic<'a>)> {
        let of_object = |(place, value): (&Place<'a>, &Symbolic<'a>)| match place {
            Place::Property(owner, name) if *owner == object => Some((*name, *value)),
            _ => None,
        };
        self.places.iter().filter_map(of_object).collect()
    }

    fn held(&self, place: Place<'a>) -> Option<Symbolic<'a>> {
        match (self.places.get(&place), place) {
            (None, Place::Property(Self::FIRST, name @ Part::Field(_))) => {
                Some(Symbolic::First(name))
            }
            (held, _) => held.copied(),
        }
    }

    /// `None` outside a loop.
    fn held_before_round(&self, place: Place<'a>) -> Option<Symbolic<'a>> {
        match self.round.as_ref()?.before.get(&place) {
            Some(before) => *before,
            None => self.held(place),
        }
    }

    pub fn read(&self, place: Place<'a>) -> Option<Symbolic<'a>> {
        let held = self.held(place);
        let is_from_before = self.round.as_ref().is_some_and(|it| !it.before.contains_key(&place));
        match (held, place) {
            _ if !is_from_before => held,
            (None, Place::Property(_, Part::EachField)) => Some(Symbolic::CarriedIfAny(place)),
            (Some(Symbolic::Number(_) | Symbolic::First(_) | Symbolic::Total(..)), _) => {
                Some(Symbolic::Carried(place))
            }
            _ => held,
        }
    }

    /// What a symbol stands for where it is used as an object or an array. Those stay the same from
    /// round to round, or else the loop is refused at its end.
    pub fn as_reference(&self, value: Symbolic<'a>) -> Symbolic<'a> {
        match value {
            Symbolic::First(Part::Whole) => Symbolic::Object(Self::FIRST),
            Symbolic::Carried(place)
                if self.held_before_round(place) == Some(Symbolic::First(Part::Whole)) =>
            {
                Symbolic::Object(Self::FIRST)
            }
            _ => value,
        }
    }

    pub fn write(&mut self, place: Place<'a>, value: Symbolic<'a>) {
        let held = self.held(place);
        if let Some(round) = &mut self.round {
            round.before.entry(place).or_insert(held);
        }
        self.has_changed_a_value |= matches!(place, Place::Property(Self::FIRST, _));
        self.places.insert(place, value);
        self.writes += 1;
    }

    /// Makes the `new` object, which a round has returned in place of the `old`, take that one's
    /// place. Nothing else may still refer to the old one, since that has not really changed.
    pub fn pass_on(&mut self, old: usize, new: usize) -> Option<()> {
        let round = self.round.as_ref()?;
        let mut others = self.places.keys().filter(|place| **place != Place::Accumulator);
        let is_shared = others.any(|place| {
            self.held_before_round(*place)
                .is_some_and(|it| self.as_reference(it) == Symbolic::Object(old))
        });
        let is_changed =
            round.before.keys().any(|it| matches!(it, Place::Property(of, _) if *of == old));
        let fields = self.fields(new);
        if is_shared || is_changed || (old != Self::FIRST && self.fields(old).len() != fields.len())
        {
            return None;
        }
        for (name, value) in fields {
            self.write(Place::Property(old, name), value);
        }
        self.is_first_replaced |= old == Self::FIRST;
        Some(())
    }

    /// `None` if what the values are is no longer known.
    pub fn values_are_intact(&self) -> Option<()> {
        (!self.has_changed_a_value && self.round.is_none()).then_some(())
    }

    pub fn begin_loop(&mut self, skips_first: bool) -> Option<()> {
        self.values_are_intact()?;
        self.round = Some(Round { skips_first, before: BTreeMap::new() });
        Some(())
    }

    pub fn begin_names(&mut self) -> Option<()> {
        let is_allowed = self.round.is_some() && self.outside_names.is_none();
        is_allowed.then(|| self.outside_names = Some(self.places.clone()))
    }

    /// A value has any number of names, so only what is kept by name is known afterwards.
    pub fn end_names(&mut self) -> Option<()> {
        let before = self.outside_names.take()?;
        for (place, value) in &mut self.places {
            match (place, before.get(place)) {
                (Place::Property(_, Part::EachField), _) => {}
                (_, Some(before)) if before == value => {}
                (Place::Variable(_), None | Some(Symbolic::Unknown)) => *value = Symbolic::Unknown,
                _ => return None,
            }
        }
        Some(())
    }

    /// Works out what all rounds together leave in each place that one round has set.
    pub fn end_loop(&mut self) -> Option<()> {
        let Round { skips_first, before } = self.round.take()?;
        for (place, before) in before {
            let after = match (before, self.held(place)?) {
                (_, Symbolic::Advanced(from, operation, part)) if from == place => {
                    total(before, operation, part, skips_first)?
                }
                (Some(before), after) if after == before || after == Symbolic::Carried(place) => {
                    before
                }
                // A later round would see what this one has left, where this one saw something
                // else.
                (Some(Symbolic::Object(_) | Symbolic::Values(_) | Symbolic::Count), _) => {
                    return None;
                }
                (Some(Symbolic::First(Part::Whole)), _) => return None,
                _ => Symbolic::Unknown,
            };
            self.places.insert(place, after);
        }
        Some(())
    }
}

/// What a place ends as, if it starts as `start` and each round advances it.
fn total<'a>(
    start: Option<Symbolic<'a>>,
    operation: FoldOperation,
    part: Part<'a>,
    skips_first: bool,
) -> Option<Symbolic<'a>> {
    let is_sum = operation == FoldOperation::Sum;
    let takes_each_once = match start {
        Some(Symbolic::First(first)) => first == part && (skips_first || !is_sum),
        // A minimum may take a number in any number of times, and a sum only 0.
        Some(Symbolic::Number(number)) => !skips_first && (number == 0.0 || !is_sum),
        None => part == Part::EachField && is_sum && !skips_first,
        _ => false,
    };
    takes_each_once.then_some(Symbolic::Total(operation, part))
}
